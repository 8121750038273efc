//! A compiled model that runs in the caller's process, on the caller's device memory and streams.

use super::{Compiled, Device, Error};
use crate::codegen::plan::{self, Plan};
use crate::codegen::{SourceFile, library};
use crate::graph::DType;
use crate::runtime::cache::{Cache, CacheEntry};
use crate::runtime::error::{RunError, Stage};
use crate::runtime::model_library::{LIBRARY_FAILED, ModelLibrary, RawCall, RawLibrary, RawTensor};
use crate::runtime::{ascend, cuda};
use crate::target::Machine;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// A model whose code is in this process and whose weights are on the device.
///
/// A launch only enqueues: once [prepared](DeviceModel::prepare), it allocates no device memory and does not wait.
/// Several threads and streams may launch at once, each with a workspace of its own. Unlike a
/// [`Session`](super::Session), it does not shield the caller from a kernel that crashes.
pub struct DeviceModel {
    plan: Arc<Plan>,
    pub(crate) library: ModelLibrary,
    pub(crate) model: *mut c_void,
}

// SAFETY: the weights are only read once they are loaded, and the model's host code locks what launches share.
unsafe impl Send for DeviceModel {}
unsafe impl Sync for DeviceModel {}

/// The arguments of one launch. Lists are in the order of the [`Plan`], and pointers are device memory.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// An `aclrtStream` or a `cudaStream_t`.
    pub stream: *mut c_void,
    /// The value of each unbound dimension.
    pub dims: &'a [i64],
    /// One for each input.
    pub inputs: &'a [*const c_void],
    /// One for each output. None may overlap another tensor, but an [alias](Plan::aliases) is its input, or null.
    pub outputs: &'a [*mut c_void],
    /// At least [`DeviceModel::workspace_bytes`], aligned as the device's allocator aligns. It may hold anything.
    pub workspace: *mut c_void,
}

/// An operator that the caller enqueues on the stream, during a launch.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceCall<'a> {
    /// Its position in [`Plan::library_calls`].
    pub index: usize,
    /// The entry there.
    pub call: &'a plan::LibraryCall,
    /// The launch's.
    pub stream: *mut c_void,
    /// By ONNX position.
    pub inputs: Vec<DeviceTensor<'a>>,
    /// Likewise.
    pub outputs: Vec<DeviceTensor<'a>>,
    raw: *const RawCall,
    was_declined: Cell<bool>,
    outputs_of_launch: &'a [Cell<*mut c_void>],
}

impl DeviceCall<'_> {
    /// Has the rest of the launch find the output at this position of [`Plan::outputs`] at `data`. A library that
    /// allocates its own results is so spared a copy: make the result an output, and pass null for it at the launch.
    ///
    /// # Safety
    /// As for the pointers of [`DeviceModel::launch`]. No earlier step may have written the output.
    pub unsafe fn move_output(&self, position: usize, data: *mut c_void) -> Result<(), String> {
        let count = self.outputs_of_launch.len();
        let output = self.outputs_of_launch.get(position);
        output
            .map(|output| output.set(data))
            .ok_or_else(|| format!("the model has {count} outputs, so none at {position}"))
    }
}

/// A dense, row-major tensor in device memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DeviceTensor<'a> {
    /// Null for an operand that is left out, and for a result that nothing reads.
    pub data: *mut c_void,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: &'a [i64],
}

impl Compiled {
    /// Builds the sources, or finds them in the build cache, loads them into this process, and copies the weights to
    /// the calling thread's current device. On an NPU the caller has initialised ACL and chosen a device.
    ///
    /// For the CUDA target, [`Device::Simulator`] is the host emulation, whose device memory is ordinary memory.
    pub fn load_in_process(&self, device: Device) -> Result<DeviceModel, Error> {
        let (path, entries) = self.shared_library(device)?;
        let library = ModelLibrary::open(&path, entries, &self.plan.prefix)?;
        let weights = self.constants.all()?;
        let constants: Vec<*const c_void> = weights.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let mut model = null_mut();
        // SAFETY: there is one pointer for each of the plan's constants, with as many bytes as the plan says.
        library.outcome(unsafe { (library.load_constants)(constants.as_ptr(), &mut model) })?;
        Ok(DeviceModel { plan: self.plan.clone(), library, model })
    }

    /// Fills the build cache for [`Compiled::load_in_process`]. It puts nothing on the device, so any thread may do it
    /// ahead of time. A load that comes meanwhile waits for it.
    pub fn build_in_process(&self, device: Device) -> Result<(), Error> {
        self.shared_library(device).map(drop)
    }

    /// With the entries that it needs to stay in the cache.
    fn shared_library(&self, device: Device) -> Result<(PathBuf, Vec<CacheEntry>), Error> {
        let cache = Cache::open()?;
        // The vendor's file takes longest to build, and has nothing to offer for operators of other domains.
        let needs_vendor = self.plan.library_calls.iter().any(|call| call.domain.is_empty());
        let is_needed = |file: &&SourceFile| needs_vendor || file.name != library::CUDA_FILE;
        let files: Vec<SourceFile> = self.files.iter().filter(is_needed).cloned().collect();
        Ok(match (&self.machine, device) {
            (Machine::Ascend(target), Device::Npu) => {
                let (path, entry) = ascend::build_library(&files, target, &cache)?;
                (path, vec![entry])
            }
            (Machine::Cuda(_), Device::Cuda) => cuda::build_gpu(&files, &cache)?.library(),
            (Machine::Cuda(_), Device::Simulator) => cuda::build_emulated(&files, &cache)?.library(),
            (Machine::Ascend(_), Device::Simulator) => {
                let message = "the Ascend simulator runs in a process of its own; use `Compiled::load`";
                return Err(Error::Options(message.to_owned()));
            }
            (machine, device) => return Err(device.misfit(machine)),
        })
    }
}

impl DeviceModel {
    /// The order of the arguments, and the library calls.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The size of the workspace that a launch with these dimensions needs.
    pub fn workspace_bytes(&self, dims: &[i64]) -> Result<u64, Error> {
        expect_count("dims", dims.len(), &self.plan.dims)?;
        // SAFETY: it reads one value for each of the plan's dimensions.
        let bytes = unsafe { (self.library.workspace_bytes)(dims.as_ptr()) };
        u64::try_from(bytes).map_err(|_| self.library.last_error(Stage::Configuration).into())
    }

    /// The shape of the output at this position in [`Plan::outputs`].
    pub fn output_shape(&self, dims: &[i64], output: usize) -> Result<Vec<i64>, Error> {
        expect_count("dims", dims.len(), &self.plan.dims)?;
        let output = c_int::try_from(output).unwrap_or(c_int::MAX);
        // SAFETY: it reads one value for each dimension, and writes as many sizes as the rank that it gives.
        let rank = unsafe { (self.library.output_shape)(dims.as_ptr(), output, null_mut()) };
        let rank = usize::try_from(rank).map_err(|_| self.library.last_error(Stage::Configuration))?;
        let mut shape = vec![0; rank];
        unsafe { (self.library.output_shape)(dims.as_ptr(), output, shape.as_mut_ptr()) };
        Ok(shape)
    }

    /// Plans the library calls at these dimensions, and reserves the scratch memory that they need on this stream.
    /// Without it, the first such [`DeviceModel::launch`] does so, and cannot be captured in a graph.
    ///
    /// It fails if a library is missing or cannot do a call. The other calls are prepared all the same.
    pub fn prepare(&self, stream: *mut c_void, dims: &[i64]) -> Result<(), Error> {
        expect_count("dims", dims.len(), &self.plan.dims)?;
        let Some(vendor) = &self.library.vendor else { return self.ensure_no_foreign_calls() };
        // SAFETY: it reads one value for each of the plan's dimensions.
        let status = unsafe { vendor.prepare(stream as usize, dims.as_ptr()) };
        Ok(vendor.outcome(status)?)
    }

    /// Enqueues the model. The vendor's libraries do its library calls; the CUDA emulation has none.
    ///
    /// # Safety
    /// Each pointer must be valid for its tensor at these dimensions, until the stream has done the work.
    pub unsafe fn launch(&self, launch: &Launch) -> Result<(), Error> {
        let vendor = self.library.vendor.as_ref();
        if vendor.is_none() {
            self.ensure_no_foreign_calls()?;
        }
        // SAFETY: the caller vouches for the pointers.
        let status = unsafe {
            self.launch_raw(launch, launch.outputs.as_ptr(), vendor.map_or(null(), |vendor| &vendor.library))
        }?;
        match vendor.filter(|_| status == LIBRARY_FAILED) {
            Some(vendor) => Ok(vendor.outcome(status)?),
            None => Ok(self.library.outcome(status)?),
        }
    }

    /// Does a call with the vendor's libraries. With it, a closure of [`DeviceModel::launch_with`] can take over some
    /// operators and leave the others.
    pub fn pass_on(&self, call: &DeviceCall) -> Result<(), String> {
        let Some(vendor) = &self.library.vendor else {
            let refusal = refusal_of_foreign(call.call);
            call.was_declined.set(refusal.is_some());
            return Err(refusal.unwrap_or_else(|| "the CUDA emulation has no vendor's libraries".to_owned()));
        };
        // SAFETY: the model made the call, and the caller of its launch vouches for the pointers.
        let status = unsafe { (vendor.library.run)(vendor.library.context, call.stream, call.raw) };
        call.was_declined.set(status != 0);
        if status == 0 { Ok(()) } else { Err(vendor.message()) }
    }

    /// Enqueues the model, and calls `library` for each library call, in its place among the kernels.
    ///
    /// # Safety
    /// As for [`DeviceModel::launch`].
    pub unsafe fn launch_with(
        &self,
        launch: &Launch,
        mut library: impl FnMut(&DeviceCall) -> Result<(), String>,
    ) -> Result<(), Error> {
        // The model looks an output up at each step, so the closure can move it.
        let outputs: Vec<Cell<*mut c_void>> = launch.outputs.iter().copied().map(Cell::new).collect();
        let mut server = Server { plan: &self.plan, outputs: &outputs, library: &mut library, failure: None };
        let raw = RawLibrary { run: serve, context: (&raw mut server).cast() };
        // SAFETY: the caller vouches for the pointers, and `server` outlives the launch's calls.
        let status = unsafe { self.launch_raw(launch, outputs.as_ptr().cast(), &raw) }?;
        match server.failure {
            Some(Ok(message)) => Err(RunError::new(Stage::Launch, message).into()),
            Some(Err(panic)) => resume_unwind(panic),
            None => Ok(self.library.outcome(status)?),
        }
    }

    fn ensure_no_foreign_calls(&self) -> Result<(), Error> {
        let refusal = self.plan.library_calls.iter().find_map(refusal_of_foreign);
        refusal.map_or(Ok(()), |message| Err(RunError::new(Stage::Launch, message).into()))
    }

    /// Gives a status of `model.h`. `outputs` are the launch's, or a copy.
    unsafe fn launch_raw(
        &self,
        launch: &Launch,
        outputs: *const *mut c_void,
        library: *const RawLibrary,
    ) -> Result<c_int, Error> {
        let Launch { stream, dims, inputs, workspace, .. } = *launch;
        expect_count("dims", dims.len(), &self.plan.dims)?;
        expect_count("inputs", inputs.len(), &self.plan.inputs)?;
        expect_count("outputs", launch.outputs.len(), &self.plan.outputs)?;
        let run = self.library.run;
        // SAFETY: the lists have the plan's lengths, and the caller vouches for what they point to.
        Ok(unsafe { run(self.model, stream, dims.as_ptr(), inputs.as_ptr(), outputs, workspace, library) })
    }

    /// Waits for the stream, and reports an index that was out of range or a fixed input that had another value.
    ///
    /// # Safety
    /// The stream and the workspace must be those of a launch, and still be valid.
    pub unsafe fn wait(&self, stream: *mut c_void, workspace: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller vouches for both.
        Ok(self.library.outcome(unsafe { (self.library.wait)(stream, workspace) })?)
    }
}

impl Drop for DeviceModel {
    fn drop(&mut self) {
        // SAFETY: the model came from this library. Freeing fails only if the device is gone, and the memory with it.
        unsafe { (self.library.free)(self.model) };
    }
}

/// What the vendor's file says of an operator that is not ONNX's own, for a model that is built without that file.
fn refusal_of_foreign(call: &plan::LibraryCall) -> Option<String> {
    (!call.domain.is_empty()).then(|| format!("node `{}` ({}): {}", call.node, call.op, library::UNBOUND))
}

fn expect_count(list: &str, given: usize, names: &[String]) -> Result<(), Error> {
    if given == names.len() {
        return Ok(());
    }
    let message = format!("`{list}` has {given} entries, but the model takes {}: {names:?}", names.len());
    Err(RunError::new(Stage::Configuration, message).into())
}

/// Passes the library calls of one launch to a closure.
struct Server<'a> {
    plan: &'a Plan,
    outputs: &'a [Cell<*mut c_void>],
    library: &'a mut dyn FnMut(&DeviceCall) -> Result<(), String>,
    /// The closure's complaint, or its panic, which must not unwind through the model's C++.
    failure: Option<std::thread::Result<String>>,
}

unsafe extern "C" fn serve(context: *mut c_void, stream: *mut c_void, call: *const RawCall) -> c_int {
    // SAFETY: `launch_with` made the context, and the model keeps the call valid until this returns.
    let server = unsafe { &mut *context.cast::<Server>() };
    let raw = unsafe { &*call };
    let served = catch_unwind(AssertUnwindSafe(|| {
        let index = raw.index as usize;
        let call = DeviceCall {
            index,
            call: &server.plan.library_calls[index],
            stream,
            inputs: unsafe { tensors(raw.inputs, raw.input_count) },
            outputs: unsafe { tensors(raw.outputs, raw.output_count) },
            raw,
            was_declined: Cell::new(false),
            outputs_of_launch: server.outputs,
        };
        let node = format_args!("node `{}`", call.call.node);
        // The vendor's complaints name the node already.
        let located = |why: String| if call.was_declined.get() { why } else { format!("{node}: {why}") };
        (server.library)(&call).err().map(located)
    }));
    server.failure = served.transpose();
    c_int::from(server.failure.is_some())
}

unsafe fn tensors<'a>(first: *const RawTensor, count: c_int) -> Vec<DeviceTensor<'a>> {
    let tensor = |raw: &RawTensor| DeviceTensor {
        data: raw.data,
        dtype: DType::ALL[raw.dtype as usize],
        // SAFETY: a tensor with a rank has that many sizes.
        shape: if raw.rank == 0 { &[] } else { unsafe { std::slice::from_raw_parts(raw.shape, raw.rank as usize) } },
    };
    // SAFETY: the caller gives the list's length.
    unsafe { std::slice::from_raw_parts(first, count as usize) }.iter().map(tensor).collect()
}
