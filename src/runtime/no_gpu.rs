//! Stands in for the GPU runtime in a build without the `cuda` feature: every way in fails, and says why.

use super::checking::{Span, User};
use super::memory::Copy2d;
use super::{Description, Device};
use crate::base::{Error, Result};
use std::ffi::c_void;
use std::fmt::Display;

fn absent() -> Error {
    error!(NoDevice, "this library was built without the `cuda` feature; only MXP_STREAM_HOST works")
}

pub fn device_count() -> Result<i32> {
    Err(absent())
}

pub fn targets() -> impl Display {
    "the CPU alone"
}

pub fn describe(_ordinal: i32) -> Result<Description> {
    Err(absent())
}

pub fn create_stream(_ordinal: i32) -> Result<*mut c_void> {
    Err(absent())
}

/// No value of this type exists.
pub enum Queue {}

impl Queue {
    /// # Safety
    /// As for the real queue's.
    pub unsafe fn enter(_stream: *mut c_void, _buffers: &[*const u8]) -> Result<Self> {
        Err(absent())
    }
    pub fn device(&self) -> &Device {
        match *self {}
    }
    pub fn ordinal(&self) -> i32 {
        match *self {}
    }
    pub fn is_capturing(&self) -> Result<bool> {
        match *self {}
    }
    pub fn check_span(&self, _user: User, _span: Span) -> Result<()> {
        match *self {}
    }
    /// # Safety
    /// As for the real queue's.
    pub unsafe fn copy_and_wait(&self, _rows: Copy2d) -> Result<()> {
        match *self {}
    }
    pub fn preload(&self) -> Result<()> {
        match *self {}
    }
    pub fn synchronize(&self) -> Result<()> {
        match *self {}
    }
    /// # Safety
    /// As for the real queue's.
    pub unsafe fn destroy(self) -> Result<()> {
        match self {}
    }
    pub fn allocate(&self, _bytes: usize) -> Result<*mut u8> {
        match *self {}
    }
    /// # Safety
    /// As for the real queue's.
    pub unsafe fn free(&self, _memory: *mut u8) -> Result<()> {
        match *self {}
    }
    /// # Safety
    /// As for the real queue's.
    pub unsafe fn copy(&self, _rows: Copy2d) -> Result<()> {
        match *self {}
    }
}
