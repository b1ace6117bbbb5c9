//! What stands in for the jq program and the registry's decoder in a build that lacks their features. Neither type has
//! a value, so the code that uses them needs no conditions of its own.

#[cfg(not(feature = "registry"))]
use crate::{Config, Error, Failure, Record};

#[cfg(not(feature = "jq"))]
pub(crate) mod jq {
    use crate::Failure;

    #[derive(Clone)]
    pub(crate) enum JqProgram {}

    impl JqProgram {
        pub(crate) fn compile(_: &str) -> Result<Self, String> {
            Err(crate::sink::format::needs_feature("jq"))
        }

        pub(crate) fn run(&self, _: &[u8], _: &mut Vec<u8>) -> Result<(), Failure> {
            match *self {}
        }
    }
}

#[cfg(not(feature = "registry"))]
pub(super) type RegistryDecoder = NoDecoder;

#[cfg(not(feature = "registry"))]
#[derive(Clone)]
pub(super) enum NoDecoder {}

#[cfg(not(feature = "registry"))]
impl NoDecoder {
    pub(super) fn new(_: &Config) -> Result<Self, Error> {
        unreachable!("this build refuses the `registry` format when it reads the keys")
    }

    pub(super) fn probe(&self) -> Result<String, String> {
        match *self {}
    }

    pub(super) fn decode_key(&mut self, _: &Record<'_>, _: &mut Vec<u8>) -> Result<(), Failure> {
        match *self {}
    }

    pub(super) fn decode_value(&mut self, _: &Record<'_>, _: &mut Vec<u8>) -> Result<(), Failure> {
        match *self {}
    }
}
