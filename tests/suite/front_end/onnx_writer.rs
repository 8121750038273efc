//! Just enough of the ONNX wire format to write test models.

/// Encoded fields. Joining two gives a message with the fields of both.
pub type Fields = Vec<u8>;

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;

fn varint(value: i64) -> Fields {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(value as usize, &mut bytes).unwrap();
    bytes
}

pub fn int(tag: i64, value: i64) -> Fields {
    [varint(tag << 3), varint(value)].concat()
}

pub fn nested(tag: i64, bytes: impl AsRef<[u8]>) -> Fields {
    [&varint(tag << 3 | 2), &varint(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// One field for each of the names, which `|` separates.
pub fn names(tag: i64, names: &str) -> Fields {
    names.split_terminator('|').flat_map(|name| nested(tag, name)).collect()
}

/// The fields of a node, to which a name (3), attributes or a domain (7) may be added.
pub fn operator(op: &str, inputs: &str, outputs: &str) -> Fields {
    [names(1, inputs), names(2, outputs), nested(4, op)].concat()
}

pub fn node(op: &str, inputs: &str, outputs: &str, attributes: &[Fields]) -> Fields {
    nested(1, [operator(op, inputs, outputs), attributes.concat()].concat())
}

pub fn int_attribute(name: &str, value: i64) -> Fields {
    nested(5, [nested(1, name), int(3, value), int(20, 2)].concat())
}

pub fn float_attribute(name: &str, value: f32) -> Fields {
    nested(5, [nested(1, name), varint(2 << 3 | 5), value.to_le_bytes().to_vec(), int(20, 1)].concat())
}

pub fn ints_attribute(name: &str, values: &[i64]) -> Fields {
    nested(5, [nested(1, name), values.iter().flat_map(|&value| int(8, value)).collect(), int(20, 7)].concat())
}

pub fn text_attribute(name: &str, value: &str) -> Fields {
    nested(5, [nested(1, name), nested(4, value), int(20, 3)].concat())
}

pub fn graph_attribute(name: &str, graph: &[Fields]) -> Fields {
    nested(5, [nested(1, name), nested(6, graph.concat()), int(20, 5)].concat())
}

/// Sizes are numbers or names.
pub fn declaration(name: &str, dtype: i64, shape: &[&str]) -> Fields {
    let dims: Fields =
        shape.iter().flat_map(|size| nested(1, size.parse().map_or(nested(2, size), |size| int(1, size)))).collect();
    [nested(1, name), nested(2, nested(1, [int(1, dtype), nested(2, dims)].concat()))].concat()
}

pub fn input(name: &str, dtype: i64, shape: &[&str]) -> Fields {
    nested(11, declaration(name, dtype, shape))
}

pub fn output(name: &str) -> Fields {
    nested(12, nested(1, name))
}

pub fn typed_output(name: &str, dtype: i64, shape: &[&str]) -> Fields {
    nested(12, declaration(name, dtype, shape))
}

/// `data` is the fields that hold or locate the elements.
pub fn initializer(name: &str, dtype: i64, shape: &[i64], data: Fields) -> Fields {
    nested(5, [shape.iter().flat_map(|&size| int(1, size)).collect(), int(2, dtype), nested(8, name), data].concat())
}

pub fn integers(name: &str, values: &[i64]) -> Fields {
    initializer(name, INT64, &[values.len() as i64], values.iter().flat_map(|&value| int(7, value)).collect())
}

pub fn floats(name: &str, shape: &[i64], values: &[f32]) -> Fields {
    initializer(name, FLOAT, shape, nested(9, values.iter().flat_map(|value| value.to_le_bytes()).collect::<Fields>()))
}

pub fn external(location: &str, offset: usize) -> Fields {
    let entry = |key, value: &str| nested(13, [nested(1, key), nested(2, value)].concat());
    [entry("location", location), entry("offset", &offset.to_string()), int(14, 1)].concat()
}

/// A model of this opset that also imports the domain `custom`. Functions (25) may be appended.
pub fn model(opset: i64, graph: &[Fields]) -> Fields {
    let custom = nested(8, [nested(1, "custom"), int(2, 1)].concat());
    [int(1, 10), nested(7, graph.concat()), nested(8, int(2, opset)), custom].concat()
}
