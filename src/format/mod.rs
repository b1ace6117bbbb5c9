//! Turns keys and values into JSON. The decoders run on the workers, and schemas are fetched on helper threads.
//!
//! | File | Job |
//! | --- | --- |
//! | `decoder` | `RegistryDecoder`, which the sinks and users' handlers call |
//! | `framing` | Finds the schema's id in a header or a prefix |
//! | `cache`, `fetch` | The schemas that are known or awaited, and the registry's API |
//! | `schema`, `avro/`, `protobuf/` | Compile a schema, and decode with it |
//! | `json` | Strings, numbers and bytes as JSON |

#[cfg(feature = "registry")]
pub(crate) mod avro;
#[cfg(feature = "registry")]
mod cache;
#[cfg(feature = "registry")]
mod decoder;
#[cfg(feature = "registry")]
mod fetch;
#[cfg(feature = "registry")]
pub(crate) mod framing;
pub(crate) mod json;
#[cfg(feature = "registry")]
mod limits;
#[cfg(feature = "registry")]
mod protobuf;
#[cfg(feature = "registry")]
pub(crate) mod schema;

#[cfg(feature = "registry")]
pub use self::decoder::RegistryDecoder;
