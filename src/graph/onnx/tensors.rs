//! ONNX dtypes and tensors, in the model's file or in external ones.

use super::proto;
use super::types::ElementType;
use crate::graph::error::{Result, ensure, error};
use crate::graph::load::{foreign_kind, map_file};
use crate::graph::{Builder, DType, Expr, FileRange, Tensor, Value};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::path::{Component, Path};
use std::sync::Arc;

/// The model's file and the external files that it has named so far.
pub struct Files {
    model: Bytes,
    path: Option<Arc<Path>>,
    external: FxHashMap<String, (Arc<Path>, Bytes)>,
}

impl Files {
    pub fn new(model: Bytes, path: Option<&Path>) -> Self {
        let path = path.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).into());
        Self { model, path, external: FxHashMap::default() }
    }

    /// Adds a stored tensor of any type to the graph.
    pub fn constant(&mut self, b: &mut Builder, proto: &proto::Tensor) -> Result<Value> {
        let shape = shape(proto)?;
        let count = Tensor::byte_size(DType::U8, &shape)?;
        let narrow = match ElementType::from_code(proto.data_type.into())? {
            ElementType::Narrow(narrow) => narrow,
            ElementType::Plain(dtype) => return self.mapped(b, proto, dtype, shape),
        };
        if narrow.bits() == 8 {
            return self.mapped(b, proto, DType::U8, shape).map(|bytes| b.mark_narrow(bytes, narrow));
        }
        // The bytes stay packed in the file, and the kernel that reads them takes them apart. Where rows fill whole
        // bytes they stay rows, which keeps its index maps free of divisions.
        let per_byte = 8 / narrow.bits() as usize;
        let (rows, length) = match shape.split_last() {
            Some((&length, rows)) if length % per_byte == 0 => (rows, length),
            _ => (&[][..], count),
        };
        let packed = self.mapped(b, proto, DType::U8, [rows, &[length.div_ceil(per_byte)]].concat())?;
        let fields = b.unpack(packed, narrow.bits(), (length as i64).into())?;
        let shaped = b.view_as(fields, shape.iter().map(|&size| Expr::from(size as i64)).collect())?;
        b.low_bits(shaped, narrow)
    }

    fn mapped(&mut self, b: &mut Builder, proto: &proto::Tensor, dtype: DType, shape: Vec<usize>) -> Result<Value> {
        let (tensor, source) = self.tensor(proto, dtype, shape)?;
        b.stored_constant(&tensor, source)
    }

    /// The tensor, and the place where a file holds its bytes as they are.
    fn tensor(
        &mut self,
        proto: &proto::Tensor,
        dtype: DType,
        shape: Vec<usize>,
    ) -> Result<(Tensor, Option<FileRange>)> {
        if let Some((bytes, source)) = self.raw(proto, Tensor::byte_size(dtype, &shape)?)? {
            return Ok((Tensor::new(dtype, shape, bytes)?, source));
        }
        let bits: Box<dyn Iterator<Item = u64>> = match dtype {
            DType::F32 => Box::new(proto.float_data.iter().map(|value| value.to_bits().into())),
            DType::F64 => Box::new(proto.double_data.iter().map(|value| value.to_bits())),
            DType::I64 => Box::new(proto.int64_data.iter().map(|&value| value as u64)),
            DType::U32 | DType::U64 => Box::new(proto.uint64_data.iter().copied()),
            DType::Bool => Box::new(proto.int32_data.iter().map(|&value| (value != 0).into())),
            _ => Box::new(proto.int32_data.iter().map(|&value| value as u64)),
        };
        let bytes: Vec<u8> = bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes())).collect();
        Ok((Tensor::new(dtype, shape, bytes)?, None))
    }

    fn raw(&mut self, proto: &proto::Tensor, size: usize) -> Result<Option<(Bytes, Option<FileRange>)>> {
        if proto.data_location != 1 {
            let offset = proto.raw_data.as_ptr().addr().checked_sub(self.model.as_ptr().addr());
            let place = self.path.clone().zip(offset.filter(|&offset| offset < self.model.len()));
            let source = place.map(|(path, offset)| FileRange { path, offset: offset as u64 });
            return Ok((!proto.raw_data.is_empty()).then(|| (proto.raw_data.clone(), source)));
        }
        let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let location = entry("location").ok_or_else(|| error!("its external data has no location"))?;
        let number = |key: &str, default: usize| {
            entry(key)
                .map_or(Ok(default), |text| text.parse().map_err(|_| error!("its {key} `{text}` is not a number")))
        };
        let offset = number("offset", 0)?;
        let length = number("length", size)?;
        let (path, file) = self.open(location).map_err(|error| error.about(format!("external data `{location}`")))?;
        let end = offset.checked_add(length).filter(|&end| end <= file.len()).ok_or_else(|| {
            error!(
                "it needs {length} bytes from offset {offset} of `{location}`, which has {}; is it truncated?",
                file.len()
            )
        })?;
        Ok(Some((file.slice(offset..end), Some(FileRange { path, offset: offset as u64 }))))
    }

    fn open(&mut self, location: &str) -> Result<(Arc<Path>, Bytes)> {
        if let Some(opened) = self.external.get(location) {
            return Ok(opened.clone());
        }
        let model =
            self.path.as_deref().ok_or_else(|| error!("the model came without a folder; load it from its file"))?;
        let stays_inside =
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "it lies outside the model's folder; move it beside the model");
        let unreadable = |cause: std::io::Error| error!("cannot read it: {cause}; it belongs beside the model");
        let real = model.with_file_name(location).canonicalize().map_err(unreadable)?;
        // Download caches link both the model and its data into one store, so the model's real folder counts too.
        let folders =
            [model.with_file_name(".").canonicalize(), model.canonicalize().map(|real| real.with_file_name(""))];
        let stays_inside = folders.iter().flatten().any(|folder| real.starts_with(folder));
        ensure!(stays_inside, "it is a link that leads outside the model's folder; copy the file beside the model");
        ensure!(real.is_file(), "it is not a regular file");
        let bytes = map_file(&real).map_err(unreadable)?;
        if let Some(kind) = foreign_kind(&bytes).filter(|_| bytes.starts_with(b"version https://")) {
            return Err(error!("the file is {kind}"));
        }
        Ok(self.external.entry(location.to_owned()).or_insert((real.into(), bytes)).clone())
    }
}

fn shape(proto: &proto::Tensor) -> Result<Vec<usize>> {
    proto
        .dims
        .iter()
        .map(|&size| usize::try_from(size).map_err(|_| error!("its shape has the negative size {size}")))
        .collect()
}
