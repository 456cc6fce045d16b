//! The keys of a GGUF file's metadata, and where their values are. A value is decoded when it is asked for.

use super::cursor::Cursor;
use super::value::Value;
use crate::base::Result;
use crate::checkpoint::memory::{self, narrow};
use crate::checkpoint::message::in_key;
use std::ffi::CStr;
use std::ops::Range;

/// A key's length, a type and a byte.
const LEAST_ENTRY_BYTES: usize = 13;

struct Entry {
    key: Range<u32>,
    /// Of its type, in the file.
    offset: usize,
}

pub struct Metadata {
    /// Each ends in a NUL.
    keys: String,
    /// Sorted by key.
    entries: Vec<Entry>,
}

impl Entry {
    fn key_in<'a>(&self, keys: &'a str) -> &'a str {
        &keys[self.key.start as usize..self.key.end as usize]
    }
}

impl Metadata {
    /// Checks `count` entries, and moves the cursor past them.
    pub(super) fn read(cursor: &mut Cursor, count: u64) -> Result<Self> {
        cursor.check_room(count, LEAST_ENTRY_BYTES, "metadata keys")?;
        let walk = |cursor: &mut Cursor, visit: &mut dyn FnMut(&str, usize) -> Result<()>| {
            (0..count).try_for_each(|_| {
                let key = cursor.name()?;
                visit(key, cursor.offset)?;
                Value::read(cursor).map(drop).map_err(|error| in_key(key, error))
            })
        };
        let mut key_bytes = 0;
        walk(&mut { *cursor }, &mut |key, _| {
            key_bytes += key.len() + 1;
            Ok(())
        })?;
        let mut keys = memory::string(key_bytes)?;
        let mut entries = memory::list(count as usize)?;
        walk(cursor, &mut |key, offset| {
            entries.push(Entry { key: narrow(keys.len())?..narrow(keys.len() + key.len())?, offset });
            keys.extend([key, "\0"]);
            Ok(())
        })?;
        entries.sort_unstable_by_key(|entry| entry.key_in(&keys));
        match entries.windows(2).find(|pair| pair[0].key_in(&keys) == pair[1].key_in(&keys)) {
            Some(pair) => Err(in_key(pair[0].key_in(&keys), error!(Io, "the metadata has it twice"))),
            None => Ok(Self { keys, entries }),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn c_key(&self, index: usize) -> &CStr {
        CStr::from_bytes_until_nul(&self.keys.as_bytes()[self.entries[index].key.start as usize..]).unwrap_or_default()
    }

    pub fn get<'a>(&self, file: &'a [u8], key: &str) -> Option<Value<'a>> {
        let index = self.entries.binary_search_by_key(&key, |entry| entry.key_in(&self.keys)).ok()?;
        Value::read(&mut Cursor::new(&file[self.entries[index].offset..])).ok()
    }

    /// The value of a key that must be an integer if it is there.
    pub fn integer(&self, file: &[u8], key: &str) -> Result<Option<i128>> {
        match self.get(file, key) {
            Some(Value::Integer(_, value)) => Ok(Some(value)),
            Some(_) => Err(in_key(key, error!(Io, "it must be an integer"))),
            None => Ok(None),
        }
    }
}
