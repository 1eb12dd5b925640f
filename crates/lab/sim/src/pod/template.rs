//! The pod's chat template.
//!
//! An assistant's message renders as exactly what the pod generated for it. So a prompt and its
//! answer are a prefix of the next turn's prompt.

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub(super) struct Message {
    pub(super) role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<ToolCall>>,
}

#[derive(Debug, Deserialize)]
struct ToolCall {
    function: Function,
}

#[derive(Debug, Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl Message {
    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        push_content(&mut text, &self.content);
        text
    }
}

/// The prompt for a conversation, up to where the assistant starts to speak.
pub(super) fn render(tools: &[Value], messages: &[Message]) -> String {
    let mut prompt = String::new();
    for tool in tools {
        prompt.extend(["<|function|>\n", &tool.to_string(), "<|end|>\n"]);
    }
    for message in messages {
        prompt.extend(["<|", &message.role, "|>\n"]);
        push_content(&mut prompt, &message.content);
        for ToolCall { function } in message.tool_calls.iter().flatten() {
            prompt.push_str(&call_opening(&function.name));
            push_value(&mut prompt, &function.arguments);
        }
        prompt.push_str("<|end|>\n");
    }
    prompt + "<|assistant|>\n"
}

/// What comes before the arguments of a call.
pub(super) fn call_opening(tool: &str) -> String {
    format!("<|call|>{tool}\n")
}

fn push_content(prompt: &mut String, content: &Value) {
    let Value::Array(parts) = content else { return push_value(prompt, content) };
    for part in parts {
        // A part with no text, such as an image, stands for itself.
        push_value(prompt, part.get("text").unwrap_or(part));
    }
}

fn push_value(prompt: &mut String, value: &Value) {
    match value {
        Value::Null => {}
        Value::String(text) => prompt.push_str(text),
        other => prompt.push_str(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_part_of_a_conversation_is_rendered() {
        let messages: Vec<Message> = serde_json::from_value(json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, {"image_url": "u"}]},
            {"role": "assistant", "content": null, "tool_calls": [
                {"id": "1", "function": {"name": "find", "arguments": "{\"a\": 1}"}},
            ]},
            {"role": "tool", "tool_call_id": "1", "content": "Zürich"},
        ]))
        .unwrap();
        assert_eq!(
            render(&[json!({"name": "find"})], &messages),
            "<|function|>\n{\"name\":\"find\"}<|end|>\n\
             <|system|>\nBe brief.<|end|>\n\
             <|user|>\nWhere?{\"image_url\":\"u\"}<|end|>\n\
             <|assistant|>\n<|call|>find\n{\"a\": 1}<|end|>\n\
             <|tool|>\nZürich<|end|>\n\
             <|assistant|>\n"
        );
    }
}
