use rmp::encode;
use serde_json::Value;

/// The first two batches of vLLM 0.32.0 with blocks of 32 tokens: a prompt's block, and its child.
pub(crate) const CAPTURED: [&[u8]; 2] = [
    include_bytes!("../captures/kv-batch-0.msgpack"),
    include_bytes!("../captures/kv-batch-1.msgpack"),
];

/// `value` as MessagePack.
pub(crate) fn pack(value: &Value) -> Vec<u8> {
    let (mut out, length) = (Vec::new(), |length: usize| u32::try_from(length).unwrap());
    match value {
        Value::Null => encode::write_nil(&mut out).unwrap(),
        Value::Bool(value) => encode::write_bool(&mut out, *value).unwrap(),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => _ = encode::write_sint(&mut out, integer).unwrap(),
            None => encode::write_f64(&mut out, number.as_f64().unwrap()).unwrap(),
        },
        Value::String(text) => encode::write_str(&mut out, text).unwrap(),
        Value::Array(items) => {
            encode::write_array_len(&mut out, length(items.len())).unwrap();
            out.extend(items.iter().flat_map(pack));
        }
        Value::Object(fields) => {
            encode::write_map_len(&mut out, length(fields.len())).unwrap();
            for (key, value) in fields {
                encode::write_str(&mut out, key).unwrap();
                out.extend(pack(value));
            }
        }
    }
    out
}
