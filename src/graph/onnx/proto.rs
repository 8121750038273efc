//! The parts of the ONNX protocol buffer schema that the importer reads.
//!
//! `raw_data` is decoded as a slice of the mapped file, so weights are never copied.

use crate::graph::error::{Result, ensure, error};
use crate::graph::limits;
use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<Opset>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "13")]
    pub value_info: Vec<ValueInfo>,
    #[prost(bytes = "bytes", repeated, tag = "15")]
    pub sparse_initializer: Vec<Bytes>,
}

#[derive(Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub domain: String,
    /// Attributes' default values.
    #[prost(message, repeated, tag = "11")]
    pub attribute_proto: Vec<Attribute>,
    #[prost(message, repeated, tag = "12")]
    pub value_info: Vec<ValueInfo>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub f: f32,
    #[prost(int64, tag = "3")]
    pub i: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub s: Vec<u8>,
    #[prost(message, optional, boxed, tag = "5")]
    pub t: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub g: Option<Box<Graph>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// Inside a function: the caller's attribute that gives the value.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
}

impl Attribute {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<Type>,
}

#[derive(Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor_type: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<Dimension>,
}

#[derive(Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    #[prost(string, tag = "2")]
    pub param: String,
}

impl ValueInfo {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor_type.as_ref()
    }

    pub fn dims(&self) -> Option<&[Dimension]> {
        Some(&self.tensor_type()?.shape.as_ref()?.dim)
    }
}

impl Node {
    /// The operator's domain, empty for the standard's.
    pub fn domain(&self) -> &str {
        if self.domain == "ai.onnx" { "" } else { &self.domain }
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }
}

pub fn decode(bytes: Bytes) -> Result<Model> {
    let limit = limits::ONNX_DECODED_BYTES;
    let is_modest = decoded_size(&bytes, Part::Model, 0) <= limit;
    ensure!(
        is_modest,
        "the model takes over {} MiB of memory, raw weights apart; store tensors as raw data",
        limit >> 20
    );
    Model::decode(bytes).map_err(|cause| error!("this is not an ONNX model, or it is truncated ({cause})"))
}

/// The messages that hold lists.
#[derive(Clone, Copy)]
enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    /// A value's declaration, so many levels above its dimensions.
    Declaration(u8),
    Leaf,
}

/// About how much memory decoding will take: two bytes of a file can stand for a message of two hundred.
fn decoded_size(mut bytes: &[u8], part: Part, depth: usize) -> usize {
    const MESSAGE: usize = 200;
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    let mut size = 0;
    // What is malformed here, or nested too deeply, the decoder refuses.
    while let Some(key) = varint(&mut bytes).filter(|_| depth < 128 && size <= limits::ONNX_DECODED_BYTES) {
        let length = match key & 7 {
            0 => varint(&mut bytes).map(|_| 0),
            1 => Some(8),
            2 => varint(&mut bytes),
            5 => Some(4),
            _ => Some(0),
        };
        let Some((field, rest)) = length.and_then(|length| bytes.split_at_checked(length)) else { break };
        let nested = |inner| MESSAGE + decoded_size(field, inner, depth + 1);
        size += match (part, key >> 3) {
            _ if key & 7 != 2 => 8,
            (Part::Model, 7) | (Part::Attribute, 6) => nested(Part::Graph),
            (Part::Model, 25) => nested(Part::Function),
            (Part::Graph, 1) | (Part::Function, 7) => nested(Part::Node),
            (Part::Node, 5) | (Part::Function, 11) => nested(Part::Attribute),
            (Part::Graph | Part::Attribute, 5) => nested(Part::Tensor),
            (Part::Graph, 11..=13) | (Part::Function, 12) => nested(Part::Declaration(2)),
            (Part::Declaration(2), 2) => decoded_size(field, Part::Declaration(1), depth),
            (Part::Declaration(1), 1) => decoded_size(field, Part::Declaration(0), depth),
            (Part::Declaration(0), 2) => decoded_size(field, Part::Leaf, depth),
            (Part::Tensor, 9) => 0,
            (Part::Tensor, 1 | 5 | 7 | 11) | (Part::Attribute, 8) => 8 * field.len(),
            _ => 32 + field.len(),
        };
        bytes = rest;
    }
    size
}
