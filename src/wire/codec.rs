//! The protocol's primitive types, and the macros that declare a message out of them.

use std::time::Duration;

use crate::ids::{BrokerId, TopicId, TopicName};
use crate::limits::{MAX_MESSAGE_MEMORY, MIB};
use crate::varint;

/// Why bytes are not the message that they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    /// Only a [`Reader`] with bytes still to come reports this.
    #[error("the rest has not arrived")]
    Incomplete,
    #[error("a field runs past its end")]
    Truncated,
    #[error("a length or a version is out of range")]
    Length,
    #[error("a string is not UTF-8")]
    Text,
    #[error("a port is out of range")]
    Port,
    #[error("it does not answer exactly one group")]
    Groups,
    #[error("bytes are left over after its last field")]
    Leftover,
    #[error("decoding it would take more than {} MiB of memory", MAX_MESSAGE_MEMORY / MIB)]
    Memory,
}

pub(crate) trait Encode {
    fn encode(&self, w: &mut Writer<'_>);
}

pub(crate) trait Decode: Sized {
    /// About how many bytes the rest of the crate builds from each such element of an array, as entries in its tables.
    const BUILDS: usize = 0;

    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw>;
}

pub(crate) struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    pub version: i16,
    pub flexible: bool,
}

impl Writer<'_> {
    pub(super) fn put(&mut self, value: &(impl Encode + ?Sized)) {
        value.encode(self);
    }

    /// Writes the length of an array or of bytes, where `None` is null.
    pub(super) fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            varint::put_unsigned(self.out, length.map_or(0, |length| length as u64 + 1));
        } else {
            self.put(&length.map_or(-1, |length| length as i32));
        }
    }

    pub(super) fn text(&mut self, text: Option<&str>) {
        if self.flexible {
            self.length(text.map(str::len));
        } else {
            debug_assert!(text.is_none_or(|text| i16::try_from(text.len()).is_ok()), "a name was not checked");
            self.put(&text.map_or(-1, |text| text.len() as i16));
        }
        self.out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    /// Ends a struct. pinlane has no tagged field to send.
    pub(super) fn tags(&mut self) {
        if self.flexible {
            self.out.push(0);
        }
    }
}

pub(crate) struct Reader<'a> {
    pub bytes: &'a [u8],
    /// How many bytes of the message follow `bytes` and have not arrived.
    pub to_come: usize,
    pub version: i16,
    pub flexible: bool,
    /// How much more memory the decoded values may take. One byte on the wire can stand for a hundred in a struct.
    spare_memory: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { bytes, to_come: 0, version, flexible, spare_memory: MAX_MESSAGE_MEMORY.saturating_sub(bytes.len()) }
    }

    /// Counts an allocation before it is made, with what an allocator adds to it.
    #[inline]
    fn charge(&mut self, bytes: usize) -> Result<(), Flaw> {
        let cost = if bytes == 0 { 0 } else { bytes.saturating_add(16).max(32) };
        self.spare_memory = self.spare_memory.checked_sub(cost).ok_or(Flaw::Memory)?;
        Ok(())
    }

    /// Reads a string that is about to be copied. `header` is what its type stores before the text.
    fn text_to_own(&mut self, header: usize) -> Result<Option<&'a str>, Flaw> {
        let text = self.text()?;
        self.charge(header + text.map_or(0, str::len))?;
        Ok(text)
    }

    fn owned_bytes(&mut self) -> Result<Option<Vec<u8>>, Flaw> {
        let Some(length) = self.length()? else { return Ok(None) };
        let bytes = self.take(length)?;
        self.charge(length)?;
        Ok(Some(bytes.into()))
    }

    #[inline]
    pub(super) fn get<T: Decode>(&mut self) -> Result<T, Flaw> {
        T::decode(self)
    }

    pub(super) fn remaining(&self) -> usize {
        self.bytes.len() + self.to_come
    }

    /// Says whether `wanted` bytes, which are not here, are still to come or lie past the end of the message.
    pub(super) fn short_of(&self, wanted: usize) -> Flaw {
        if wanted <= self.remaining() { Flaw::Incomplete } else { Flaw::Truncated }
    }

    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        self.bytes.split_off(..count).ok_or_else(|| self.short_of(count))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let (array, rest) = self.bytes.split_first_chunk().ok_or_else(|| self.short_of(N))?;
        self.bytes = rest;
        Ok(*array)
    }

    #[inline]
    fn unsigned(&mut self) -> Result<usize, Flaw> {
        match varint::take_unsigned(&mut self.bytes) {
            Some(value) => u32::try_from(value).map(|value| value as usize).map_err(|_| Flaw::Length),
            None if self.bytes.len() < varint::MAX_BYTES => Err(self.short_of(self.bytes.len() + 1)),
            None => Err(Flaw::Length),
        }
    }

    /// Reads the length of an array or of bytes, where `None` is null. Every element takes at least a byte, so a
    /// length beyond the rest of the message is an error.
    #[inline]
    pub(super) fn length(&mut self) -> Result<Option<usize>, Flaw> {
        let length = if self.flexible { self.unsigned()?.checked_sub(1) } else { nullable(self.get()?)? };
        if length.is_some_and(|length| length > self.remaining()) { Err(Flaw::Truncated) } else { Ok(length) }
    }

    pub(super) fn text(&mut self) -> Result<Option<&'a str>, Flaw> {
        let length = if self.flexible { self.length()? } else { nullable(self.get::<i16>()?.into())? };
        length.map(|length| str::from_utf8(self.take(length)?).map_err(|_| Flaw::Text)).transpose()
    }

    /// Ends a struct, showing each tagged field to `visit`.
    #[inline]
    pub(super) fn tags_with(
        &mut self,
        mut visit: impl FnMut(usize, &mut Reader<'a>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        if self.flexible {
            for _ in 0..self.unsigned()? {
                let tag = self.unsigned()?;
                let size = self.unsigned()?;
                visit(tag, &mut Reader::new(self.take(size)?, self.version, true))?;
            }
        }
        Ok(())
    }

    /// Ends a struct, skipping its tagged fields.
    #[inline]
    pub(super) fn tags(&mut self) -> Result<(), Flaw> {
        self.tags_with(|_, _| Ok(()))
    }
}

fn nullable(length: i32) -> Result<Option<usize>, Flaw> {
    if length == -1 { Ok(None) } else { usize::try_from(length).map(Some).map_err(|_| Flaw::Length) }
}

/// Declares how a type is written and read.
macro_rules! primitive {
    ($($type:ty $(, builds $builds:literal)?: |$value:ident, $w:ident| $encode:expr, |$r:ident| $decode:expr;)*) => {$(
        impl Encode for $type {
            #[inline]
            fn encode(&self, $w: &mut Writer<'_>) {
                let $value = self;
                $encode
            }
        }

        impl Decode for $type {
            $(const BUILDS: usize = $builds;)?

            #[inline]
            fn decode($r: &mut Reader<'_>) -> Result<Self, Flaw> {
                Ok($decode)
            }
        }
    )*};
}

// Where a field's type has no null, a null reads as empty.
primitive! {
    bool: |value, w| w.out.push(u8::from(*value)), |r| r.array()? != [0];
    i8: |value, w| w.out.extend(value.to_be_bytes()), |r| Self::from_be_bytes(r.array()?);
    i16: |value, w| w.out.extend(value.to_be_bytes()), |r| Self::from_be_bytes(r.array()?);
    // An array of these lists partitions, each of which is paired with its topic and sorted into a set.
    i32, builds 96: |value, w| w.out.extend(value.to_be_bytes()), |r| Self::from_be_bytes(r.array()?);
    i64: |value, w| w.out.extend(value.to_be_bytes()), |r| Self::from_be_bytes(r.array()?);
    super::Code: |code, w| w.put(&code.0), |r| Self(r.get()?);
    BrokerId: |id, w| w.put(&id.0), |r| Self(r.get()?);
    TopicId: |id, w| w.out.extend(id.0), |r| Self(r.array()?);
    TopicName, builds 128: |name, w| w.text(Some(name)),
        |r| r.text_to_own(2 * size_of::<usize>())?.unwrap_or_default().into();
    String: |text, w| w.text(Some(text)), |r| r.text_to_own(0)?.unwrap_or_default().into();
    Option<String>: |text, w| w.text(text.as_deref()), |r| r.text_to_own(0)?.map(String::from);
    Vec<u8>: |bytes, w| put_bytes(w, Some(bytes)), |r| r.get::<Option<Self>>()?.unwrap_or_default();
    Option<Vec<u8>>: |bytes, w| put_bytes(w, bytes.as_deref()), |r| r.owned_bytes()?;
}

pub(super) fn put_bytes(w: &mut Writer<'_>, bytes: Option<&[u8]>) {
    w.length(bytes.map(<[u8]>::len));
    w.out.extend_from_slice(bytes.unwrap_or_default());
}

/// A port, which travels as an `i32`. The -1 that comes with an error reads as zero.
impl Decode for u16 {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        match r.get::<i32>()? {
            -1 => Ok(0),
            port => port.try_into().map_err(|_| Flaw::Port),
        }
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, w: &mut Writer<'_>) {
        w.length(Some(self.len()));
        for element in self {
            element.encode(w);
        }
    }
}

impl<T: Encode> Encode for Option<Vec<T>> {
    fn encode(&self, w: &mut Writer<'_>) {
        match self {
            Some(elements) => w.put(elements),
            None => w.length(None),
        }
    }
}

/// The vector grows as elements are read: their count reserves nothing. It never grows past that count.
impl<T: Decode> Decode for Vec<T> {
    fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
        let count = r.length()?.unwrap_or(0);
        r.charge(count.saturating_mul(size_of::<T>() + T::BUILDS))?;
        let mut elements = Self::new();
        for read in 0..count {
            if read == elements.capacity() {
                elements.reserve_exact(read.max(4).min(count - read));
            }
            elements.push(r.get()?);
        }
        Ok(elements)
    }
}

/// Declares structs with their layout, in wire order, and derives `Encode`, `Decode` or both.
///
/// A field is `name: Type [versions] = default,` where the versions and the default may be left out. One named `_`
/// is on the wire but not in the struct: it is written as its default, and dropped when read. `builds` sets
/// [`Decode::BUILDS`].
macro_rules! messages {
    ($(
        $(#[$doc:meta])* $name:ident: $way:ident $(& $other_way:ident)? $(, builds $builds:literal)? { $($fields:tt)* }
    )*) => {$(
        messages!(@struct $(#[$doc])* $name { $($fields)* });
        messages!(@each [$way $($other_way)?] $name [$($builds)?] { $($fields)* });
    )*};
    (@each [$($way:ident)*] $name:ident $builds:tt $fields:tt) => {
        $(messages!(@$way $name $builds $fields);)*
    };
    (@struct $(#[$doc:meta])* $name:ident {
        $(_: $_a:ty $([$_b:pat])? $(= $_c:expr)?,)*
        $(
            $(#[$field_doc:meta])* $field:ident: $type:ty $([$_d:pat])? $(= $default:expr)?,
            $(_: $_e:ty $([$_f:pat])? $(= $_g:expr)?,)*
        )*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@default $type $(= $default)?),)* }
            }
        }
    };
    (@Encode $name:ident $_builds:tt {
        $(_: $lead:ty $([$lead_versions:pat])? $(= $lead_value:expr)?,)*
        $(
            $(#[$_a:meta])* $field:ident: $_b:ty $([$versions:pat])? $(= $_c:expr)?,
            $(_: $gap:ty $([$gap_versions:pat])? $(= $gap_value:expr)?,)*
        )*
    }) => {
        impl Encode for $name {
            fn encode(&self, w: &mut Writer<'_>) {
                $(if messages!(@has w $($lead_versions)?) {
                    w.put(&messages!(@default $lead $(= $lead_value)?));
                })*
                $(
                    if messages!(@has w $($versions)?) {
                        w.put(&self.$field);
                    }
                    $(if messages!(@has w $($gap_versions)?) {
                        w.put(&messages!(@default $gap $(= $gap_value)?));
                    })*
                )*
                w.tags();
            }
        }
    };
    (@Decode $name:ident [$($builds:literal)?] {
        $(_: $lead:ty $([$lead_versions:pat])? $(= $_a:expr)?,)*
        $(
            $(#[$_b:meta])* $field:ident: $type:ty $([$versions:pat])? $(= $default:expr)?,
            $(_: $gap:ty $([$gap_versions:pat])? $(= $_c:expr)?,)*
        )*
    }) => {
        impl Decode for $name {
            $(const BUILDS: usize = $builds;)?

            fn decode(r: &mut Reader<'_>) -> Result<Self, Flaw> {
                $(if messages!(@has r $($lead_versions)?) {
                    r.get::<$lead>()?;
                })*
                $(
                    let $field =
                        if messages!(@has r $($versions)?) { r.get()? } else { messages!(@default $type $(= $default)?) };
                    $(if messages!(@has r $($gap_versions)?) {
                        r.get::<$gap>()?;
                    })*
                )*
                r.tags()?;
                Ok(Self { $($field,)* })
            }
        }
    };
    (@has $io:ident) => { true };
    (@has $io:ident $versions:pat) => { matches!($io.version, $versions) };
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty = $value:expr) => { std::convert::identity::<$type>($value) };
}

pub(super) use messages;

/// Converts a duration for the protocol's 32-bit fields.
pub(crate) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
