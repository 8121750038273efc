//! NVIDIA's run-time compiler, loaded from the toolkit or from a Python wheel that the process already uses.

use crate::runtime::error::{RunError, Stage};
use libloading::{Library, Symbol};
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

const NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];
const SUCCESS: c_int = 0;

type ProgramHandle = *mut c_void;
type Texts = *const *const c_char;

pub(in crate::runtime::cuda) struct Nvrtc {
    library: Library,
    /// Where it was found, and its version.
    pub description: String,
    release: (c_int, c_int),
}

/// A file's name and its text.
pub(super) type NamedText<'a> = (&'a str, &'a str);

impl Nvrtc {
    /// The toolkit that the user has named comes first, and then the loader's own search.
    pub fn find(toolkit: Option<PathBuf>) -> Result<&'static Self, String> {
        static FOUND: OnceLock<Option<Nvrtc>> = OnceLock::new();
        let search = || {
            let folders = toolkit.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]);
            let folders = folders.chain([PathBuf::new()]);
            folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).find_map(Self::at)
        };
        let missing = "no NVRTC (libnvrtc.so.12 or .13) under CUDA_HOME or on LD_LIBRARY_PATH";
        FOUND.get_or_init(search).as_ref().ok_or_else(|| missing.to_owned())
    }

    fn at(path: PathBuf) -> Option<Self> {
        // SAFETY: NVRTC's initialisers ask nothing of the caller, and `nvrtcVersion` writes two integers.
        unsafe {
            let library = Library::new(&path).ok()?;
            let get: Symbol<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int> =
                library.get("nvrtcVersion").ok()?;
            let mut major = 0;
            let mut minor = 0;
            get(&mut major, &mut minor);
            let description = format!("{} ({major}.{minor})", path.display());
            Some(Self { description, release: (major, minor), library })
        }
    }

    pub fn version(&self) -> String {
        format!("{}.{}", self.release.0, self.release.1)
    }

    /// Only one thread at a time can be in NVRTC's front end, and these shorten its stay.
    pub(super) fn flags_for_haste(&self) -> impl Iterator<Item = &str> {
        let by_first_release = [((12, 4), "--minimal"), ((12, 9), "--no-cache")];
        by_first_release.into_iter().filter(|(first, _)| self.release >= *first).map(|(_, flag)| flag)
    }

    /// Compiles `source` to machine code. Its `#include`s are looked up among `headers`.
    pub(super) fn cubin(&self, source: NamedText, headers: &[NamedText], flags: &[&str]) -> Result<Vec<u8>, RunError> {
        type Create =
            unsafe extern "C" fn(*mut ProgramHandle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        type Compile = unsafe extern "C" fn(ProgramHandle, c_int, Texts) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut ProgramHandle) -> c_int;
        let create: Symbol<Create> = self.function("nvrtcCreateProgram")?;
        let compile: Symbol<Compile> = self.function("nvrtcCompileProgram")?;
        let destroy: Symbol<Destroy> = self.function("nvrtcDestroyProgram")?;

        let name = c_text(source.0);
        let text = c_text(source.1);
        let header_names = CTexts::new(headers.iter().map(|header| header.0));
        let header_texts = CTexts::new(headers.iter().map(|header| header.1));
        let options = CTexts::new(flags.iter().copied());
        let failed = |code: c_int| {
            RunError::new(Stage::DeviceCompile, format!("NVRTC {} returned {code} for `{}`", self.version(), source.0))
        };
        // SAFETY: the signatures are those of NVRTC's reference, and every text outlives the program.
        unsafe {
            let mut program: ProgramHandle = std::ptr::null_mut();
            let count = headers.len() as c_int;
            let code =
                create(&mut program, text.as_ptr(), name.as_ptr(), count, header_texts.list(), header_names.list());
            if code != SUCCESS {
                return Err(failed(code));
            }
            let result = match compile(program, flags.len() as c_int, options.list()) {
                SUCCESS => self.fetch(program, "nvrtcGetCUBIN"),
                code => self
                    .fetch(program, "nvrtcGetProgramLog")
                    .and_then(|log| Err(failed(code).with_output(log.strip_suffix(&[0]).unwrap_or(&log)))),
            };
            destroy(&mut program);
            result
        }
    }

    /// Each of a program's products has a function that gives it, and one that gives its size.
    unsafe fn fetch(&self, program: ProgramHandle, getter: &str) -> Result<Vec<u8>, RunError> {
        let measure: Symbol<unsafe extern "C" fn(ProgramHandle, *mut usize) -> c_int> =
            self.function(&format!("{getter}Size"))?;
        let get: Symbol<unsafe extern "C" fn(ProgramHandle, *mut u8) -> c_int> = self.function(getter)?;
        let mut size = 0;
        // SAFETY: the caller gives a live program, and the buffer has the size that NVRTC asks for.
        let mut code = unsafe { measure(program, &mut size) };
        let mut bytes = vec![0; size];
        if code == SUCCESS {
            code = unsafe { get(program, bytes.as_mut_ptr()) };
        }
        if code == SUCCESS {
            Ok(bytes)
        } else {
            Err(RunError::new(Stage::DeviceCompile, format!("{getter} returned {code}")))
        }
    }

    fn function<T>(&self, name: &str) -> Result<Symbol<'_, T>, RunError> {
        // SAFETY: each caller names the type that NVRTC's reference gives for the function.
        unsafe { self.library.get(name) }
            .map_err(|_| RunError::new(Stage::Environment, format!("{} lacks {name}", self.description)))
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// A C array of strings.
struct CTexts {
    _texts: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CTexts {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let texts: Vec<CString> = texts.map(c_text).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }

    fn list(&self) -> Texts {
        self.pointers.as_ptr()
    }
}
