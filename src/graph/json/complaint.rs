//! Says what is wrong with JSON that is no graph file. The parser's errors are only text, so the file is read again
//! with an error type that keeps the key at fault.

use super::format::{GraphFile, VERSION};
use crate::graph::error::suggestion;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value as Json;

/// `None` if the fault does not survive parsing, as a key that stands twice does not.
pub(super) fn about(text: &str) -> Option<String> {
    let json: Json = serde_json::from_str(text).ok()?;
    if !json.is_object() {
        return Some("a graph is an object with `version`, `inputs`, `nodes` and `outputs`".into());
    }
    GraphFile::deserialize(Reread(&json)).err().map(|complaint| complaint.0)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Complaint(String);

impl de::Error for Complaint {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn unknown_field(key: &str, keys: &'static [&'static str]) -> Self {
        Self(match suggestion(key, keys.iter().copied()) {
            hint if hint.is_empty() => format!("unknown key `{key}`; the keys here are {}", keys.join(", ")),
            hint => format!("unknown key `{key}`{hint}"),
        })
    }

    fn missing_field(key: &'static str) -> Self {
        Self(match key {
            "version" => format!("the key `version` is missing; add \"version\": {VERSION}"),
            _ => format!("the key `{key}` is missing"),
        })
    }
}

struct Reread<'a>(&'a Json);

impl<'a> Deserializer<'a> for Reread<'a> {
    type Error = Complaint;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Complaint> {
        match self.0 {
            Json::Object(map) => {
                let entries = map.iter().map(|(key, value)| (key.as_str(), Reread(value)));
                visitor.visit_map(MapDeserializer::new(entries))
            }
            Json::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reread))),
            scalar => scalar.deserialize_any(visitor).map_err(de::Error::custom),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Complaint> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, Complaint> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Complaint> for Reread<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
