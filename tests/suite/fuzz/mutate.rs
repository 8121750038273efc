//! Mutations. Those that keep a file's syntax get past the parser, to the code behind it.

use fastrand::Rng;
use serde_json::Value;

fn number(rng: &mut Rng, old: i64) -> i64 {
    const EDGES: [i64; 9] =
        [i64::MIN, i64::MAX, i32::MAX as i64, 1 << 31, 1 << 32, 1 << 40, 1 << 56, -(1 << 56), 65536];
    match rng.u8(..6) {
        0 => EDGES[rng.usize(..EDGES.len())],
        1 => old.wrapping_add(rng.i64(-1..=1)),
        _ => rng.i64(-3..17),
    }
}

pub fn bytes(rng: &mut Rng, sample: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.u8(1..4) {
        let Some(at) = rng.choice(0..bytes.len()) else { break };
        let end = bytes.len().min(at + rng.usize(1..12));
        match rng.u8(..12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, donor.iter().skip(rng.usize(..=donor.len())).take(end - at).copied())),
            3 => bytes[at..end].fill(rng.choice(*b"\x009(\xff").unwrap()),
            4..7 => bytes[at] = rng.digit(10) as u8,
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
    bytes
}

pub fn json(rng: &mut Rng, sample: &[u8], donor: &[u8]) -> Vec<u8> {
    let [mut graph, donor] = [sample, donor].map(|text| serde_json::from_slice::<Value>(text).unwrap());
    for _ in 0..rng.u8(1..3) {
        let section = rng.choice(["inputs", "nodes", "nodes"]).unwrap();
        let donor = if rng.bool() { donor[section].clone() } else { graph[section].clone() };
        change(rng, &mut graph[section], &donor);
    }
    graph.to_string().into_bytes()
}

/// Changes one leaf, or takes a part from the same place in `donor`.
fn change(rng: &mut Rng, json: &mut Value, donor: &Value) {
    const FORMULAS: [&str; 8] = ["N", "N - 3", "N * M", "N / M", "(N + 1) % 4", "min(N, 3)", "-N", "max(0, 2 - N)"];
    match json {
        Value::Array(items) if !items.is_empty() => {
            let at = rng.usize(..items.len());
            let donor = &donor[rng.usize(..donor.as_array().map_or(1, |items| items.len().max(1)))];
            match rng.u8(..16) {
                0 => drop(items.remove(at)),
                1 => items.push(items[at].clone()),
                _ => change(rng, &mut items[at], donor),
            }
        }
        Value::Object(fields) => {
            let keys = fields.keys().chain(donor.as_object().into_iter().flat_map(|fields| fields.keys()));
            let Some(key) = rng.choice(keys.filter(|key| *key != "name").cloned().collect::<Vec<_>>()) else { return };
            change(rng, fields.entry(&key).or_insert(Value::Null), &donor[&key]);
        }
        Value::Number(_) if rng.u8(..5) == 0 => *json = rng.choice(FORMULAS).into(),
        Value::Number(old) => *json = number(rng, old.as_i64().unwrap_or(0)).into(),
        _ => *json = donor.clone(),
    }
}

/// A protocol buffer field, read without a schema: whatever parses as a message is taken for one.
#[derive(Clone)]
enum Field {
    Varint(u64),
    Fixed(Vec<u8>),
    Bytes(Vec<u8>),
}

type Message = Vec<(u64, Field)>;

fn parse(mut bytes: &[u8]) -> Option<Message> {
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    let mut message = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes).filter(|key| (8..256).contains(key))?;
        let field = match key & 7 {
            0 => Field::Varint(varint(&mut bytes)? as u64),
            2 => Field::Bytes(varint(&mut bytes).and_then(|length| bytes.split_off(..length))?.to_vec()),
            5 => Field::Fixed(bytes.split_off(..4)?.to_vec()),
            _ => return None,
        };
        message.push((key as u64, field));
    }
    Some(message)
}

fn print(message: &Message) -> Vec<u8> {
    let varint = |value: u64, out: &mut Vec<u8>| prost::encode_length_delimiter(value as usize, out).unwrap();
    let mut out = Vec::new();
    for (key, field) in message {
        varint(*key, &mut out);
        match field {
            Field::Varint(value) => varint(*value, &mut out),
            Field::Fixed(bytes) => out.extend(bytes),
            Field::Bytes(bytes) => {
                varint(bytes.len() as u64, &mut out);
                out.extend(bytes);
            }
        }
    }
    out
}

pub fn protobuf(rng: &mut Rng, sample: &[u8], donor: &[u8]) -> Vec<u8> {
    (0..rng.u8(1..4)).fold(sample.to_vec(), |bytes, _| {
        let donor = if rng.bool() { donor } else { sample };
        edit(rng, &bytes, donor)
    })
}

/// Changes one field, or takes a part from the same place in `donor`.
fn edit(rng: &mut Rng, bytes: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some(mut message) = parse(bytes).filter(|message| !message.is_empty()) else {
        // Eight bytes at a time are likely sizes, axes or indices.
        let word = rng.usize(..=bytes.len() / 8);
        let mut bytes = bytes.to_vec();
        match bytes.get_mut(8 * word..8 * word + 8) {
            Some(word) if !word.is_ascii() || word.contains(&0) => word.copy_from_slice(&number(rng, 0).to_le_bytes()),
            _ => bytes = donor.to_vec(),
        }
        return bytes;
    };
    // Long fields hold the graph and its nodes, so they are picked more often.
    let length = |at: &usize| if let Field::Bytes(bytes) = &message[*at].1 { bytes.len() } else { 0 };
    let at = (0..rng.u8(1..4)).map(|_| rng.usize(..message.len())).max_by_key(length).unwrap();
    let theirs = parse(donor).unwrap_or_default();
    let alike = rng.choice(theirs.iter().filter(|field| field.0 == message[at].0).collect::<Vec<_>>());
    match (rng.u8(..30), &mut message[at].1) {
        (0, _) => drop(message.remove(at)),
        (1, _) => message.push(message[at].clone()),
        (2, _) => message.extend(rng.choice(&theirs).cloned()),
        (_, Field::Varint(value)) => *value = number(rng, *value as i64) as u64,
        (_, Field::Fixed(bytes)) => {
            *bytes = rng.choice([0.0, -1.0, 1e30, f32::NAN, f32::INFINITY]).unwrap().to_le_bytes().into()
        }
        (_, Field::Bytes(bytes)) => {
            *bytes = edit(rng, bytes, if let Some((_, Field::Bytes(donor))) = alike { donor } else { &[] })
        }
    }
    print(&message)
}
