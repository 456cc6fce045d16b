//! JSON read in place.
//!
//! serde_json aborts when it cannot allocate, and a tree of values is many times its text. So it is only ever asked for
//! raw values, which borrow. For those it allocates a byte for each open bracket, and [`MAX_DEPTH`] bounds that.

use super::memory;
use super::message::Clipped;
use crate::base::Result;
use serde::Deserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

/// Safetensors' own limit on a header, applied to every piece of JSON that is read.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

/// Beyond what Python's parser takes.
const MAX_DEPTH: usize = 4096;

/// A valid value's text.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a RawValue);

/// The index of the first byte from `at` on that is no part of a string. `at` is not inside one.
fn skip_strings(text: &[u8], mut at: usize) -> Option<usize> {
    while *text.get(at)? == b'"' {
        at += 1;
        while *text.get(at)? != b'"' {
            at += if text[at] == b'\\' { 2 } else { 1 };
        }
        at += 1;
    }
    Some(at)
}

fn check_depth(text: &[u8]) -> Result<()> {
    let mut depth = 0_usize;
    for at in std::iter::successors(skip_strings(text, 0), |at| skip_strings(text, at + 1)) {
        match text[at] {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        ensure!(depth <= MAX_DEPTH, Io, "its arrays and objects nest more than {MAX_DEPTH} deep");
    }
    Ok(())
}

/// Turns the NaN and Infinity that Python writes into zeros of the same length.
pub fn replace_non_finite(text: &mut [u8]) {
    let mut from = 0;
    while let Some(at) = skip_strings(text, from) {
        for (word, number) in [(&b"NaN"[..], &b"0.0"[..]), (b"Infinity", b"0.000000")] {
            if text[at..].starts_with(word) {
                text[at..][..word.len()].copy_from_slice(number);
            }
        }
        from = at + 1;
    }
}

/// The character that the start of a string's text stands for, and the bytes that spell it.
fn first_character(text: &str) -> Option<(char, usize)> {
    let length = match text.as_bytes() {
        [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _, b'\\', b'u', ..] => 12,
        [b'\\', b'u', ..] => 6,
        [b'\\', ..] => 2,
        _ => return text.chars().next().map(|character| (character, character.len_utf8())),
    };
    let mut quoted = [b'"'; 14];
    quoted[1..=length].copy_from_slice(&text.as_bytes()[..length]);
    Some((serde_json::from_slice(&quoted[..length + 2]).unwrap_or(char::REPLACEMENT_CHARACTER), length))
}

/// Hands each member of an object to a closure, or each item of an array as both key and value.
struct Walk<'b, F> {
    visit: F,
    outcome: &'b mut Result<()>,
}

impl<'a, F: FnMut(Json<'a>, Json<'a>) -> Result<()>> Walk<'_, F> {
    fn step<E: de::Error>(&mut self, key: &'a RawValue, value: &'a RawValue) -> std::result::Result<(), E> {
        *self.outcome = (self.visit)(Json(key), Json(value));
        if self.outcome.is_ok() { Ok(()) } else { Err(E::custom("")) }
    }
}

impl<'a, F: FnMut(Json<'a>, Json<'a>) -> Result<()>> Visitor<'a> for Walk<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> std::result::Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry()? {
            self.step(key, value)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> std::result::Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.step(item, item)?;
        }
        Ok(())
    }
}

impl<'a> Json<'a> {
    /// Checks that the text is one JSON object.
    pub fn object(text: &'a [u8]) -> Result<Self> {
        let parse = || {
            check_depth(text)?;
            let value = Self(serde_json::from_slice(text).map_err(|error| error!(Io, "{error}"))?);
            ensure!(value.is_object(), Io, "it is {value}");
            Ok(value)
        };
        parse().map_err(|error: crate::base::Error| error.within("not a JSON object"))
    }

    pub fn is_object(self) -> bool {
        self.0.get().starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.get().starts_with('[')
    }

    /// Whether it is null, false, or an object or array with nothing in it.
    pub fn is_unset(self) -> bool {
        match self.0.get().as_bytes() {
            [b'{' | b'[', inside @ .., _] => inside.trim_ascii().is_empty(),
            word => word == b"null" || word == b"false",
        }
    }

    fn walk(self, visit: impl FnMut(Self, Self) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        let mut parser = serde_json::Deserializer::from_str(self.0.get());
        let walked = parser.deserialize_any(Walk { visit, outcome: &mut outcome });
        outcome?;
        walked.map_err(|error| error!(Io, "{error}"))
    }

    /// Visits each key and value, if it is an object.
    pub fn members(self, visit: impl FnMut(Self, Self) -> Result<()>) -> Result<()> {
        if self.is_object() { self.walk(visit) } else { Ok(()) }
    }

    /// Visits each item, if it is an array.
    pub fn items(self, mut visit: impl FnMut(Self) -> Result<()>) -> Result<()> {
        if self.is_array() { self.walk(|_, item| visit(item)) } else { Ok(()) }
    }

    /// The last member of each name, unless that is null.
    pub fn fields<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N]> {
        let mut found = [None; N];
        self.members(|key, value| {
            if let Some(index) = names.iter().position(|name| key.is(name)) {
                found[index] = Some(value).filter(|value| value.0.get() != "null");
            }
            Ok(())
        })?;
        Ok(found)
    }

    pub fn number<T: FromStr>(self) -> Option<T> {
        self.0.get().parse().ok()
    }

    /// An array of exactly two numbers.
    pub fn pair<T: FromStr>(self) -> Option<[T; 2]> {
        let (first, second) = self.0.get().strip_prefix('[')?.strip_suffix(']')?.split_once(',')?;
        Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
    }

    /// What stands between a string's quotes.
    fn quoted(self) -> Option<&'a str> {
        self.0.get().strip_prefix('"')?.strip_suffix('"')
    }

    fn characters(mut quoted: &str) -> impl Iterator<Item = char> {
        std::iter::from_fn(move || {
            let (character, length) = first_character(quoted)?;
            quoted = &quoted[length..];
            Some(character)
        })
    }

    /// Whether it is this string.
    pub fn is(self, word: &str) -> bool {
        self.quoted().is_some_and(|quoted| quoted == word || Self::characters(quoted).eq(word.chars()))
    }

    /// Whether it is one of these strings, in either case.
    pub fn is_among(self, words: &[&str]) -> bool {
        let lower = |character: char| character.to_ascii_lowercase();
        let matches = |quoted, word: &str| Self::characters(quoted).map(lower).eq(word.chars().map(lower));
        self.quoted().is_some_and(|quoted| words.iter().any(|word| matches(quoted, word)))
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        let quoted = self.quoted().ok_or_else(|| error!(Io, "{self} is not a string"))?;
        if !quoted.contains('\\') {
            return Ok(Cow::Borrowed(quoted));
        }
        // No escape is shorter than its character.
        let mut text = memory::string(quoted.len())?;
        text.extend(Self::characters(quoted));
        Ok(Cow::Owned(text))
    }
}

/// Strings come in single quotes, as elsewhere in messages.
impl Display for Json<'_> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self.quoted() {
            Some(quoted) => write!(formatter, "'{}'", Clipped(quoted)),
            None => Clipped(self.0.get()).fmt(formatter),
        }
    }
}
