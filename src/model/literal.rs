//! Reads the Python literals in which exporters write metadata.

use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

const MAX_DEPTH: usize = 16;

/// The literal as JSON, with a dictionary's keys as text; `None` if `text` is no literal.
pub fn parse(text: &str) -> Option<Value> {
    let mut reader = Reader(text.chars().peekable());
    let value = reader.value(0)?;
    reader.peek().is_none().then_some(value)
}

struct Reader<'a>(Peekable<Chars<'a>>);

impl Reader<'_> {
    fn peek(&mut self) -> Option<char> {
        while self.0.next_if(|next| next.is_whitespace()).is_some() {}
        self.0.peek().copied()
    }

    fn eat(&mut self, expected: char) -> bool {
        self.peek() == Some(expected) && self.0.next().is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        match self.peek()? {
            '\'' | '"' => self.text().map(Value::String),
            '[' => self.items(']', |reader| reader.value(depth + 1)).map(Value::Array),
            '(' => self.items(')', |reader| reader.value(depth + 1)).map(Value::Array),
            '{' => Some(Value::Object(self.items('}', |reader| reader.entry(depth + 1))?.into_iter().collect())),
            _ => self.word(),
        }
    }

    fn entry(&mut self, depth: usize) -> Option<(String, Value)> {
        let key = as_text(&self.value(depth)?);
        self.eat(':').then_some(())?;
        Some((key, self.value(depth)?))
    }

    fn items<T>(&mut self, end: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.0.next();
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
            (self.eat(',') || self.peek() == Some(end)).then_some(())?;
        }
        Some(items)
    }

    fn word(&mut self) -> Option<Value> {
        let in_word = |next: &char| next.is_ascii_alphanumeric() || "+-.".contains(*next);
        match std::iter::from_fn(|| self.0.next_if(in_word)).collect::<String>().as_str() {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            number => serde_json::from_str(number).ok(),
        }
    }

    fn text(&mut self) -> Option<String> {
        let (quote, mut text) = (self.0.next()?, String::new());
        loop {
            match self.0.next()? {
                next if next == quote => return Some(text),
                '\\' => text.push(self.escape()?),
                next => text.push(next),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        let digits = match self.0.next()? {
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            itself => return Some(itself),
        };
        char::from_u32(u32::from_str_radix(&self.0.by_ref().take(digits).collect::<String>(), 16).ok()?)
    }
}

/// A string as it is, and anything else as JSON writes it.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn literals_read_as_python_reads_them() {
        let names = r#"{0: 'a, b', 1: "it's", 2: 'both \' and "', 3: '人\xa0\\', 4: '\U0001f600'}"#;
        let expected = json!({"0": "a, b", "1": "it's", "2": "both ' and \"", "3": "人\u{a0}\\", "4": "😀"});
        assert_eq!(parse(names), Some(expected));
        assert_eq!(
            parse("{'nms': True, 'data': None, 'x': (1.5, -2,)}"),
            Some(json!({"nms": true, "data": null, "x": [1.5, -2]}))
        );
    }

    #[test]
    fn what_is_no_literal_is_refused() {
        for text in ["", "detect", "[1 2]", "{0: 'a'", "'a' b", "{0}", &"[".repeat(100_000)] {
            assert_eq!(parse(text), None);
        }
    }
}
