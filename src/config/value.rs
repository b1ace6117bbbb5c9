//! A value before it has a type: text, or the items of a TOML array.

use toml::de::DeValue;

#[derive(Clone, Default)]
pub(crate) struct Value {
    /// For an array, its items with commas between them.
    pub text: String,
    /// The items of a TOML array, which may hold commas of their own.
    pub array: Option<Vec<String>>,
}

impl Value {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), array: None }
    }

    pub(crate) fn array(items: Vec<String>) -> Self {
        Self { text: items.join(","), array: Some(items) }
    }

    /// An empty array is a value: a list of nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.array.is_none() && self.text.trim().is_empty()
    }

    /// The text of a key that takes one value.
    pub(crate) fn single(&self) -> Result<&str, String> {
        match &self.array {
            Some(items) if items.len() != 1 || self.text.trim().is_empty() => Err("takes one value, not a list".into()),
            _ => Ok(self.text.trim()),
        }
    }

    /// The items of a TOML array, also of one that was given as text.
    pub(crate) fn as_array(&self) -> Option<Vec<String>> {
        self.array.clone().or_else(|| parse_array(self.text.trim()))
    }

    /// The items of a list whose items hold no comma.
    pub(crate) fn list(&self) -> Vec<String> {
        let text = self.as_array().map_or_else(|| self.text.clone(), |items| items.join(","));
        text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }
}

/// The items, if `text` is a TOML array.
fn parse_array(text: &str) -> Option<Vec<String>> {
    text.starts_with('[').then(|| items(DeValue::parse(text).ok()?.get_ref()))?
}

pub(super) fn items(value: &DeValue<'_>) -> Option<Vec<String>> {
    value.as_array()?.iter().map(|item| scalar(item.get_ref())).collect()
}

pub(super) fn scalar(value: &DeValue<'_>) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| number.to_string(), |n| n.to_string())
        }
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => return None,
    })
}
