//! Calls MIT Kerberos through its C interface, GSS-API (RFC 2744). All the `unsafe` of Kerberos is in this file.
//!
//! The library is loaded on first use, so that building pinlane needs no headers, and running it without Kerberos
//! needs no library. Its calls may block on the KDC.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::{fmt, slice};

use libloading::Library;

use crate::net::error::quoted;

const LIBRARY_NAME: &str = "libgssapi_krb5.so.2";

/// A major status with any of these bits is an error.
const ERROR_BITS: u32 = 0xffff_0000;
const CONTINUE_NEEDED: u32 = 1;
/// The flags for mutual authentication, sequence checks and integrity, which RFC 4752 asks for.
const CONTEXT_FLAGS: u32 = 2 | 8 | 32;
const INITIATE_ONLY: c_int = 1;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
/// These are `KRB5_KDC_UNREACH`, `KRB5_REALM_CANT_RESOLVE` and `KRB5KDC_ERR_SVC_UNAVAILABLE`.
const KDC_UNREACHABLE: [i32; 3] = [-1_765_328_228, -1_765_328_164, -1_765_328_355];

/// The object identifier 1.2.840.113554.1.2.2, for Kerberos 5.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
/// 1.2.840.113554.1.2.2.1, for a name such as `billing@EXAMPLE.COM`.
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
/// 1.2.840.113554.1.2.1.4, for a name such as `kafka@broker.example.com`.
const HOST_BASED_SERVICE: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";

/// A name, credential or context that the library owns. Null stands for none.
type Opaque = *mut c_void;

#[repr(C)]
struct GssBuffer {
    length: usize,
    value: *const u8,
}

#[repr(C)]
struct Oid {
    length: u32,
    elements: *const u8,
}

#[repr(C)]
struct OidSet {
    count: usize,
    elements: *const Oid,
}

#[repr(C)]
struct KeyValue {
    key: *const c_char,
    value: *const c_char,
}

#[repr(C)]
struct KeyValueSet {
    count: u32,
    elements: *const KeyValue,
}

impl GssBuffer {
    const EMPTY: Self = Self { length: 0, value: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr() }
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { length: bytes.len() as u32, elements: bytes.as_ptr() }
    }
}

/// Declares the library's functions. Each takes a pointer to the minor status first, and returns the major status.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub(super) struct GssLibrary {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            /// This keeps the functions loaded.
            _library: Library,
        }

        impl GssLibrary {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: MIT's library may be loaded at any time, and the signatures are those of its headers.
                unsafe {
                    let library = Library::new(LIBRARY_NAME)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    gss_import_name(&GssBuffer, &Oid, &mut Opaque);
    gss_acquire_cred_from(Opaque, u32, &OidSet, c_int, *const KeyValueSet, &mut Opaque, *mut c_void, *mut u32);
    gss_init_sec_context(
        Opaque, &mut Opaque, Opaque, &Oid, u32, u32, *const c_void, &GssBuffer, *mut c_void, &mut GssBuffer, *mut u32,
        *mut u32
    );
    gss_wrap(Opaque, c_int, u32, &GssBuffer, *mut c_int, &mut GssBuffer);
    gss_unwrap(Opaque, &GssBuffer, &mut GssBuffer, *mut c_int, *mut u32);
    gss_display_status(u32, c_int, *const Oid, &mut u32, &mut GssBuffer);
    gss_release_buffer(&mut GssBuffer);
    gss_release_name(&mut Opaque);
    gss_release_cred(&mut Opaque);
    gss_delete_sec_context(&mut Opaque, *mut GssBuffer);
}

#[derive(Debug)]
pub(super) struct GssError {
    minor: u32,
    text: String,
}

impl GssError {
    pub(super) fn is_kdc_unreachable(&self) -> bool {
        KDC_UNREACHABLE.contains(&self.minor.cast_signed())
    }
}

impl fmt::Display for GssError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(&self.text))
    }
}

impl GssLibrary {
    pub(super) fn get() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Result<GssLibrary, String>> = OnceLock::new();
        let load = || {
            Self::load().map_err(|error| {
                let error = crate::error::with_causes(&error);
                format!("Kerberos needs MIT's {LIBRARY_NAME} ({error}); install libgssapi-krb5-2 or krb5-libs")
            })
        };
        LOADED.get_or_init(load).as_ref().map_err(String::clone)
    }

    /// Gets the credentials of `principal` from `store`, for a login to `target`, which is `SERVICE@HOST`.
    pub(super) fn new_context(
        &'static self,
        principal: Option<&str>,
        store: &[(&CStr, CString)],
        target: &str,
    ) -> Result<GssContext, GssError> {
        let mut context = GssContext {
            library: self,
            principal: null_mut(),
            target: null_mut(),
            credentials: null_mut(),
            state: null_mut(),
            is_established: false,
        };
        if let Some(principal) = principal {
            context.principal = self.import_name(principal, PRINCIPAL_NAME)?;
        }
        context.target = self.import_name(target, HOST_BASED_SERVICE)?;

        let mechanism = Oid::of(KERBEROS);
        let mechanisms = OidSet { count: 1, elements: &mechanism };
        let pairs: Vec<_> =
            store.iter().map(|(key, value)| KeyValue { key: key.as_ptr(), value: value.as_ptr() }).collect();
        let store = KeyValueSet { count: pairs.len() as u32, elements: pairs.as_ptr() };
        let store = if pairs.is_empty() { null() } else { &raw const store };
        // SAFETY: the name is the library's or null, the sets outlive the call, and the null outputs are optional.
        self.call(|minor| unsafe {
            (self.gss_acquire_cred_from)(
                minor,
                context.principal,
                0,
                &mechanisms,
                INITIATE_ONLY,
                store,
                &mut context.credentials,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(context)
    }

    fn import_name(&self, text: &str, kind: &'static [u8]) -> Result<Opaque, GssError> {
        let mut name = null_mut();
        // SAFETY: the buffer points into `text`, which the library copies.
        self.call(|minor| unsafe {
            (self.gss_import_name)(minor, &GssBuffer::of(text.as_bytes()), &Oid::of(kind), &mut name)
        })?;
        Ok(name)
    }

    /// Makes one call, and returns its major status unless that is an error.
    fn call(&self, function: impl FnOnce(*mut u32) -> u32) -> Result<u32, GssError> {
        let mut minor = 0;
        let major = function(&mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        // The minor status is Kerberos's own, and says more.
        let (status, kind) = if minor == 0 { (major, MAJOR_STATUS) } else { (minor, MINOR_STATUS) };
        let mut text = GssBuffer::EMPTY;
        // SAFETY: a null mechanism means the default one, and the library fills `text` or leaves it empty.
        let text = unsafe {
            (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text);
            self.take(text)
        };
        Err(GssError { minor, text: String::from_utf8_lossy(&text).into() })
    }

    /// Makes one call that fills a buffer, and returns its major status and the buffer's bytes.
    ///
    /// # Safety
    ///
    /// `function` must leave the buffer empty, or have the library fill it.
    unsafe fn call_for_bytes(
        &self,
        function: impl FnOnce(*mut u32, &mut GssBuffer) -> u32,
    ) -> Result<(u32, Vec<u8>), GssError> {
        let mut output = GssBuffer::EMPTY;
        let major = self.call(|minor| function(minor, &mut output));
        // SAFETY: the caller has promised it.
        let bytes = unsafe { self.take(output) };
        Ok((major?, bytes))
    }

    /// Copies a buffer's bytes, and frees it.
    ///
    /// # Safety
    ///
    /// The buffer must be empty, or have been filled by the library.
    unsafe fn take(&self, mut buffer: GssBuffer) -> Vec<u8> {
        if buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has allocated `length` bytes there, which are not used after their release.
        unsafe {
            let bytes = slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }
}

/// One login. Each pointer is null or the library's, and this value alone owns it.
pub(super) struct GssContext {
    library: &'static GssLibrary,
    principal: Opaque,
    target: Opaque,
    credentials: Opaque,
    state: Opaque,
    is_established: bool,
}

// SAFETY: MIT's objects are tied to no thread. They must not be used by two at once, and this type is not `Sync`.
unsafe impl Send for GssContext {}

impl GssContext {
    pub(super) fn is_established(&self) -> bool {
        self.is_established
    }

    /// Takes the broker's token, which is empty at first, and returns the one to send. That may be empty too.
    pub(super) fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, GssError> {
        let library = self.library;
        // SAFETY: the pointers are as the type says, `token` outlives the call, and the null arguments are optional.
        let (major, output) = unsafe {
            library.call_for_bytes(|minor, output| {
                (library.gss_init_sec_context)(
                    minor,
                    self.credentials,
                    &mut self.state,
                    self.target,
                    &Oid::of(KERBEROS),
                    CONTEXT_FLAGS,
                    0,
                    null(),
                    &GssBuffer::of(token),
                    null_mut(),
                    output,
                    null_mut(),
                    null_mut(),
                )
            })
        }?;
        self.is_established = major & CONTINUE_NEEDED == 0;
        Ok(output)
    }

    /// Signs a message, without encrypting it.
    pub(super) fn wrap(&self, message: &[u8]) -> Result<Vec<u8>, GssError> {
        // SAFETY: as in `step`.
        let (_, wrapped) = unsafe {
            self.library.call_for_bytes(|minor, output| {
                (self.library.gss_wrap)(minor, self.state, 0, 0, &GssBuffer::of(message), null_mut(), output)
            })
        }?;
        Ok(wrapped)
    }

    /// Checks the signature of the broker's message, and returns its content.
    pub(super) fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, GssError> {
        // SAFETY: as in `step`.
        let (_, message) = unsafe {
            self.library.call_for_bytes(|minor, output| {
                (self.library.gss_unwrap)(minor, self.state, &GssBuffer::of(wrapped), output, null_mut(), null_mut())
            })
        }?;
        Ok(message)
    }
}

impl Drop for GssContext {
    fn drop(&mut self) {
        // SAFETY: each pointer is released once, and MIT's functions return without effect for a null one.
        unsafe {
            (self.library.gss_delete_sec_context)(&mut 0, &mut self.state, null_mut());
            (self.library.gss_release_cred)(&mut 0, &mut self.credentials);
            (self.library.gss_release_name)(&mut 0, &mut self.target);
            (self.library.gss_release_name)(&mut 0, &mut self.principal);
        }
    }
}
