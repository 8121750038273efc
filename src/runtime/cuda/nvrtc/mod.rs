//! Builds for a GPU without nvcc: NVRTC compiles each kernel, and the host's C++ compiler the code that launches them.

mod compiler;
mod parts;
mod twins;

pub(super) use compiler::Nvrtc;

use super::host_runtime::HostRuntime;
use super::units::{self, TranslationUnit};
use crate::codegen::{SourceFile, library};
use crate::runtime::cache::{Cache, CacheEntry, Key};
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool;
use compiler::NamedText;
use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;

const RUNTIME: &str = include_str!("runtime.cpp");
const CUBINS_HEADER: &str = include_str!("cubins.h");
const DEVICE_HEADER: &str = include_str!("device.h");
/// These hold no kernel, and need the C++ library.
const HOST_CODE: [&str; 2] = ["model.cu", library::CUDA_FILE];
const CUBIN: &str = "kernel.cubin";
/// The host's compiler then takes about as long over a unit of launchers as over `model.cu`.
const UNIT_BYTES: usize = 48 << 10;

pub(super) fn runtime(cache: &Cache) -> Result<HostRuntime, RunError> {
    HostRuntime::build("cuda-runtime", &[("runtime.cpp", RUNTIME), ("cubins.h", CUBINS_HEADER)], cache)
}

enum BuildJob<'a> {
    Kernel(SourceFile),
    Launchers(TranslationUnit<'a>),
}

impl BuildJob<'_> {
    /// A rough measure of its time, as bytes of a kernel's source.
    fn effort(&self) -> usize {
        match self {
            Self::Kernel(file) => file.text.len(),
            Self::Launchers(unit) => UNIT_BYTES + unit.bytes() / 2,
        }
    }
}

/// `architecture` is a compute capability without its dot.
pub(super) fn build_model(
    sources: &[SourceFile],
    nvrtc: &Nvrtc,
    architecture: &str,
    runtime: &HostRuntime,
    cache: &Cache,
) -> Result<CacheEntry, RunError> {
    let key = units::key(runtime.key("nvrtc-model").add(nvrtc.version()).add(architecture).add(DEVICE_HEADER), sources);
    cache.entry(&key, |folder| {
        let is_kernel = |file: &&SourceFile| file.name.ends_with(".cu") && !HOST_CODE.contains(&&*file.name);
        let for_host = |file| if is_kernel(&file) { twins::hollowed(file) } else { file.clone() };
        let for_host: Vec<SourceFile> = sources.iter().map(for_host).collect();
        let units = units::write(&for_host, folder, UNIT_BYTES)?;
        let kernels = sources.iter().filter(is_kernel).flat_map(parts::of).map(BuildJob::Kernel);
        let mut jobs: Vec<BuildJob> = units.into_iter().map(BuildJob::Launchers).chain(kernels).collect();
        // A long job that starts last would leave the other cores idle.
        jobs.sort_by_key(|job| Reverse(job.effort()));
        let run = |(number, job): (usize, BuildJob)| match job {
            BuildJob::Launchers(unit) => unit.compile(runtime.compiler().arg("-O0"), folder),
            BuildJob::Kernel(file) => {
                let cubin = cubin(&file, sources, nvrtc, architecture, cache)?;
                let name = format!("kernel-{number}.cubin");
                let copied = std::fs::copy(cubin.path().join(CUBIN), folder.join(&name));
                copied.map_err(|error| RunError::io("write to", folder, &error))?;
                Ok(name)
            }
        };
        let built = tool::in_parallel(jobs.into_iter().enumerate(), run);
        let built: Vec<String> = built.into_iter().collect::<Result<_, _>>()?;
        let (cubins, mut objects): (Vec<String>, Vec<String>) =
            built.into_iter().partition(|name| name.ends_with(".cubin"));
        objects.push(embed(&cubins, runtime, folder)?);
        runtime.link(&objects, folder)
    })
}

/// Each kernel has an entry of its own, so that a changed model compiles only its changed kernels.
fn cubin(
    file: &SourceFile,
    sources: &[SourceFile],
    nvrtc: &Nvrtc,
    architecture: &str,
    cache: &Cache,
) -> Result<CacheEntry, RunError> {
    let mut headers: Vec<NamedText> =
        vec![("cuda_runtime.h", DEVICE_HEADER), ("stdint.h", ""), ("string.h", ""), ("math.h", "")];
    headers.extend(sources.iter().filter(|file| file.name.ends_with(".cuh")).map(|file| (&*file.name, &*file.text)));
    let target = format!("--gpu-architecture=sm_{architecture}");
    let mut flags = vec![&target, "--std=c++17", "--device-as-default-execution-space", "--generate-line-info"];
    flags.extend(nvrtc.flags_for_haste());

    let key = Key::new("nvrtc-kernel").add(nvrtc.version()).add(flags.join(" ")).add(&file.name).add(&file.text);
    let key = headers.iter().fold(key, |key, (name, text)| key.add(name).add(text));
    cache.entry(&key, |folder| {
        tool::write(&folder.join(CUBIN), nvrtc.cubin((&file.name, &file.text), &headers, &flags)?)
    })
}

/// Makes the object that holds the cubins, and hands them to the runtime when the model is loaded.
fn embed(cubins: &[String], runtime: &HostRuntime, folder: &Path) -> Result<String, RunError> {
    let mut text = "#include \"cubins.h\"\n".to_owned();
    let mut images = Vec::new();
    for (number, file) in cubins.iter().enumerate() {
        let name = format!("cubin{number}");
        let contents = format!(r#"{name}: .incbin \"{file}\"; {name}_end:"#);
        let _ = writeln!(text, r#"asm(".pushsection .rodata; .balign 16; {contents} .popsection");"#);
        let _ =
            writeln!(text, r#"extern "C" __attribute__((visibility("hidden"))) const char {name}[], {name}_end[];"#);
        images.push(format!("{{{name}, {name}_end}}"));
    }
    let _ = writeln!(text, "static host_runtime::Cubins cubins({{{}}});", images.join(", "));
    tool::write(&folder.join("cubins.cc"), text)?;
    tool::run(Stage::DeviceCompile, runtime.compiler().current_dir(folder).args(["-c", "cubins.cc"]))?;
    Ok("cubins.o".to_owned())
}
