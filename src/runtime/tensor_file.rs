//! Named tensors in `.npz` and `.safetensors` files.

use crate::graph::error::{Result, ensure, error};
use crate::graph::load::{foreign_kind, map_file};
use crate::graph::tensor::{Offsets, dense_strides};
use crate::graph::{DType, GraphError, Tensor, Tensors};
use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use std::fmt::Display;
use std::io::{BufWriter, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// A tensor file that cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", path.display())]
pub struct TensorFileError {
    path: PathBuf,
    message: String,
}

/// Reads a `.npz` or `.safetensors` file, whichever its content shows it to be.
pub fn read(path: impl AsRef<Path>) -> Result<Tensors, TensorFileError> {
    let path = path.as_ref();
    let tensors = map_file(path).map_err(because("cannot read it")).and_then(parse);
    tensors.map_err(|cause| TensorFileError { path: path.to_owned(), message: cause.to_string() })
}

/// Writes the format that the path's extension names. An earlier file stays whole if this fails.
///
/// NumPy has no bf16, so in a `.npz` it is two raw bytes (`V2`), as the `ml_dtypes` package saves it.
pub fn write(path: impl AsRef<Path>, tensors: &Tensors) -> Result<(), TensorFileError> {
    let path = path.as_ref();
    write_atomically(path, tensors)
        .map_err(|cause| TensorFileError { path: path.to_owned(), message: cause.to_string() })
}

/// The bytes that [`write()`] would give the file at `path`, with a `note` in its metadata that readers pass over.
pub fn encode(path: impl AsRef<Path>, tensors: &Tensors, note: Option<&str>) -> Result<Vec<u8>, TensorFileError> {
    let path = path.as_ref();
    let mut bytes = Cursor::new(Vec::new());
    writer_for(path)
        .and_then(|format| format(&mut bytes, tensors, note).map_err(because("cannot write it")))
        .map_err(|cause| TensorFileError { path: path.to_owned(), message: cause.to_string() })?;
    Ok(bytes.into_inner())
}

fn because<E: Display>(what: &'static str) -> impl Fn(E) -> GraphError {
    move |cause| error!("{what}: {cause}")
}

pub(crate) fn parse(bytes: Bytes) -> Result<Tensors> {
    match (bytes.starts_with(b"PK"), bytes.get(8)) {
        (true, byte) if byte != Some(&b'{') => read_npz(bytes),
        (_, Some(b'{')) => read_safetensors(bytes),
        _ => Err(match foreign_kind(&bytes) {
            Some(kind) => error!("this is not a .npz or .safetensors file: it is {kind}"),
            None => error!("this is not a .npz or .safetensors file; save named tensors with `numpy.savez`"),
        }),
    }
}

fn read_npz(bytes: Bytes) -> Result<Tensors> {
    let damaged = || because("the archive is damaged or truncated");
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged())?;
    let mut tensors = Tensors::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged())?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        // Archivers add folders and metadata of their own.
        if let Some(name) = name.strip_suffix(".npy").filter(|name| !name.starts_with("__MACOSX/")) {
            tensors.insert(name.to_owned(), read_npy(entry).map_err(|error| error.about(format!("tensor `{name}`")))?);
        }
    }
    Ok(tensors)
}

fn read_npy(mut entry: impl Read) -> Result<Tensor> {
    let header = read_npy_header(&mut entry)?;
    let npyz::DType::Plain(kind) = header.dtype() else { return Err(error!("structured arrays are not supported")) };
    let dtype = DType::ALL
        .into_iter()
        .find(|&dtype| npy_kind(dtype) == kind.type_char() && dtype.bytes() as u64 == kind.size_field());
    let dtype = dtype
        .ok_or_else(|| error!("its dtype `{kind}` is not supported; use floats up to 64 bits, integers or bools"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let mut bytes = Tensor::reserve(dtype, &shape)?;
    let size = Tensor::byte_size(dtype, &shape)?;
    let width = dtype.bytes();
    // Reading to the very end makes the archive verify its checksum.
    entry.take(size as u64 + 1).read_to_end(&mut bytes).map_err(because("its data is damaged"))?;
    ensure!(bytes.len() == size, "{dtype} {shape:?} takes {size} bytes, which is not what the file holds");
    if kind.endianness() == Endianness::Big {
        bytes.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        let mut strides = dense_strides(&shape.iter().rev().copied().collect::<Vec<_>>());
        strides.reverse();
        bytes = Offsets::new(&shape, &strides, 0).flat_map(|at| &bytes[at * width..][..width]).copied().collect();
    }
    tensor(dtype, shape, bytes)
}

/// Screens the header first: the parser trusts its length, recurses on its brackets and multiplies its sizes.
fn read_npy_header(entry: &mut impl Read) -> Result<NpyHeader> {
    const LONGEST: usize = 4096;
    let damaged = || because("it is not a NumPy array");
    let mut head = vec![0; 12];
    entry.read_exact(&mut head).map_err(damaged())?;
    let end = match head[6] {
        1 => 10 + usize::from(u16::from_le_bytes([head[8], head[9]])),
        _ => 12 + u32::from_le_bytes([head[8], head[9], head[10], head[11]]) as usize,
    };
    ensure!((12..=LONGEST).contains(&end), "it is not a NumPy array: its header has {end} bytes");
    head.resize(end, 0);
    entry.read_exact(&mut head[12..]).map_err(damaged())?;
    let text = String::from_utf8_lossy(&head[10..]);
    ensure!(text.matches(['(', '[', '{']).count() <= 3, "structured arrays are not supported");
    let sizes = text.split_once('(').map_or("", |(_, sizes)| sizes).split(|it: char| !it.is_ascii_digit());
    let elements: f64 = sizes.filter_map(|size| size.parse::<f64>().ok()).map(|size| size.max(1.0)).product();
    ensure!(elements < 1e18, "its shape is over the limit for one tensor");
    NpyHeader::from_reader(&head[..]).map_err(damaged())
}

fn npy_kind(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        DType::BF16 => TypeChar::RawData,
        _ if dtype.is_float() => TypeChar::Float,
        _ if dtype.is_signed_int() => TypeChar::Int,
        _ => TypeChar::Uint,
    }
}

/// Kernels rely on a bool being 0 or 1.
fn tensor(dtype: DType, shape: Vec<usize>, mut bytes: Vec<u8>) -> Result<Tensor> {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Tensor::new(dtype, shape, bytes)
}

fn safetensors_kind(dtype: DType) -> Dtype {
    match dtype {
        DType::F64 => Dtype::F64,
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::Bool => Dtype::BOOL,
    }
}

fn read_safetensors(bytes: Bytes) -> Result<Tensors> {
    let file = SafeTensors::deserialize(&bytes).map_err(because("the safetensors file is damaged or truncated"))?;
    let views: std::collections::BTreeMap<_, _> = file.iter().collect();
    let tensors = views.into_iter().map(|(name, view)| {
        let dtype = DType::ALL.into_iter().find(|&dtype| safetensors_kind(dtype) == view.dtype());
        let dtype =
            dtype.ok_or_else(|| error!("tensor `{name}`: its dtype {} is not supported; convert it", view.dtype()))?;
        Ok((name.to_owned(), tensor(dtype, view.shape().to_vec(), view.data().to_vec())?))
    });
    tensors.collect()
}

type WriteTensors<W> = fn(&mut W, &Tensors, Option<&str>) -> std::io::Result<()>;

fn writer_for<W: Write + Seek>(path: &Path) -> Result<WriteTensors<W>> {
    match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "npz" => Ok(write_npz),
        "safetensors" => Ok(write_safetensors),
        _ => Err(error!("the name must end in .npz or .safetensors")),
    }
}

fn write_atomically(path: &Path, tensors: &Tensors) -> Result<()> {
    let format = writer_for(path)?;
    let write = || -> std::io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Opened by us, the file gets the usual permissions rather than private ones.
        let file = tempfile::Builder::new().make_in(folder, |name| std::fs::File::create_new(name))?;
        let mut writer = BufWriter::new(file.as_file().try_clone()?);
        format(&mut writer, tensors, None)?;
        writer.flush()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(because("cannot write it"))
}

fn write_npz(writer: &mut (impl Write + Seek), tensors: &Tensors, note: Option<&str>) -> std::io::Result<()> {
    let mut archive = zip::ZipWriter::new(writer);
    archive.set_comment(note.unwrap_or_default())?;
    for (name, tensor) in tensors {
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options.large_file(tensor.bytes().len() >= 1 << 31))?;
        let dtype = tensor.dtype();
        let shape = tensor.shape().iter().map(|size| format!("{size},")).collect::<String>();
        let order = if dtype.bytes() == 1 || dtype == DType::BF16 { '|' } else { '<' };
        let kind = format!("{order}{}{}", npy_kind(dtype).to_str(), dtype.bytes());
        let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({shape}), }}");
        // The data starts at a multiple of 64 bytes.
        let header = format!("{header:width$}\n", width = (header.len() + 11).next_multiple_of(64) - 11);
        for part in [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), tensor.bytes()]
        {
            archive.write_all(part)?;
        }
    }
    archive.finish().map(drop).map_err(Into::into)
}

fn write_safetensors(writer: &mut impl Write, tensors: &Tensors, note: Option<&str>) -> std::io::Result<()> {
    let metadata = note.map(|note| [("note".to_owned(), note.to_owned())].into());
    let views = tensors
        .iter()
        .map(|(name, it)| Ok((name, TensorView::new(safetensors_kind(it.dtype()), it.shape().to_vec(), it.bytes())?)));
    let bytes = views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, metadata));
    writer.write_all(&bytes.map_err(std::io::Error::other)?)
}
