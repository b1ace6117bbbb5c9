//! Decompresses batches into one buffer that is kept from batch to batch.

use flate2::{Decompress, FlushDecompress, Status};
use lz4_flex::block::{self, DecompressError};
use twox_hash::XxHash32;
use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::{BatchError, Codec};
use crate::limits::{KEPT_INFLATE_BYTES, KIB, MAX_BATCH_BYTES};

/// Each worker has one decompressor. It allocates nothing until a codec is first used.
#[derive(Default)]
pub(crate) struct Decompressor {
    output: OutputBuffer,
    gzip: Option<Decompress>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    /// Replaces the output with `body` decompressed. After an error the output is empty.
    pub(crate) fn inflate(&mut self, codec: Codec, body: &[u8]) -> Result<(), BatchError> {
        let out = &mut self.output;
        out.filled = 0;
        let result = match codec {
            // A batch that compaction has emptied may keep its codec.
            _ if body.is_empty() => Ok(()),
            Codec::None => out.append(body),
            Codec::Gzip => gzip(self.gzip.get_or_insert_with(|| Decompress::new(false)), body, out),
            Codec::Snappy => snappy(body, out),
            Codec::Lz4 => lz4(body, out),
            Codec::Zstd => zstd(self.zstd.get_or_insert_with(DCtx::create), body, out),
        };
        result.map_err(|fault| {
            self.output.filled = 0;
            self.trim();
            match fault {
                Damaged => BatchError::Compression(codec),
                TooLarge => BatchError::Expands(codec),
            }
        })
    }

    #[inline]
    pub(crate) fn output(&self) -> &[u8] {
        &self.output.buffer[..self.output.filled]
    }

    /// Gives back a buffer that an unusually large batch has grown, and the output with it.
    pub(crate) fn trim(&mut self) {
        if self.capacity() > KEPT_INFLATE_BYTES {
            self.output = OutputBuffer::default();
        }
    }

    /// Returns the size of the buffer.
    pub(crate) fn capacity(&self) -> usize {
        self.output.buffer.capacity()
    }
}

enum InflateError {
    Damaged,
    TooLarge,
}

use InflateError::{Damaged, TooLarge};

/// The buffer stays at its full length, so that it is zeroed only as it grows.
#[derive(Default)]
struct OutputBuffer {
    buffer: Vec<u8>,
    filled: usize,
}

impl OutputBuffer {
    fn unfilled(&mut self) -> &mut [u8] {
        &mut self.buffer[self.filled..]
    }

    /// Makes the unfilled part at least `bytes` long.
    fn reserve(&mut self, bytes: usize) -> Result<(), InflateError> {
        if bytes > MAX_BATCH_BYTES - self.filled {
            return Err(TooLarge);
        }
        let needed = self.filled + bytes;
        if needed > self.buffer.len() {
            let size = needed.next_power_of_two().clamp(64 * KIB, MAX_BATCH_BYTES);
            if self.filled == 0 {
                // Nothing needs copying, so the old buffer is freed first, and the kernel zeroes only the used pages.
                self.buffer = Vec::new();
                self.buffer = vec![0; size];
            } else {
                self.buffer.reserve_exact(size - self.buffer.len());
                self.buffer.resize(size, 0);
            }
        }
        Ok(())
    }

    /// Doubles the buffer, for a decoder that cannot say how much it needs.
    fn grow(&mut self) -> Result<(), InflateError> {
        self.reserve(self.buffer.len() - self.filled + 1)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), InflateError> {
        self.reserve(bytes.len())?;
        self.unfilled()[..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
        Ok(())
    }
}

fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], InflateError> {
    input.split_off(..count).ok_or(Damaged)
}

fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], InflateError> {
    take(input, N)?.try_into().map_err(|_| Damaged)
}

fn require(condition: bool) -> Result<(), InflateError> {
    if condition { Ok(()) } else { Err(Damaged) }
}

/// Decodes in one call, which needs no window besides the output. Java states no size, so a batch larger than all
/// before it is decoded again into a larger buffer.
fn zstd(context: &mut DCtx<'_>, input: &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    let stated = zstd_safe::get_frame_content_size(input).map_err(|_| Damaged)?;
    out.reserve(stated.map_or(Ok(input.len()), usize::try_from).map_err(|_| TooLarge)?)?;
    loop {
        match context.decompress(out.unfilled(), input) {
            Ok(size) => {
                out.filled = size;
                return Ok(());
            }
            Err(code) if code.wrapping_neg() == ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize => out.grow()?,
            Err(_) => return Err(Damaged),
        }
    }
}

/// Java writes a header and then chunks with their lengths; other clients write one raw block.
fn snappy(mut input: &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    const MAGIC: &[u8] = b"\x82SNAPPY\0";
    if !input.starts_with(MAGIC) {
        return snappy_block(input, out);
    }
    while !input.is_empty() {
        if input.starts_with(MAGIC) {
            // Two versions follow, which some clients write in the wrong byte order.
            take(&mut input, MAGIC.len() + 8)?;
        } else {
            let length = u32::from_be_bytes(array(&mut input)?);
            snappy_block(take(&mut input, length as usize)?, out)?;
        }
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    let size = snap::raw::decompress_len(block).map_err(|_| Damaged)?;
    // Three bytes of snappy yield 64 at most, so a larger claim is false and gets no memory.
    require(size / 22 <= block.len())?;
    out.reserve(size)?;
    out.filled += snap::raw::Decoder::new().decompress(block, out.unfilled()).map_err(|_| Damaged)?;
    Ok(())
}

/// As in Java, whatever follows the last frame is ignored.
fn lz4(mut input: &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    const MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
    require(input.starts_with(MAGIC))?;
    while let Some(frame) = input.strip_prefix(MAGIC) {
        input = frame;
        lz4_frame(&mut input, out)?;
    }
    Ok(())
}

fn lz4_frame(input: &mut &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    const VERSION_1: u8 = 0x40;
    const INDEPENDENT: u8 = 0x20;
    const BLOCK_CHECKSUMS: u8 = 0x10;
    const CONTENT_SIZE: u8 = 0x08;
    const CONTENT_CHECKSUM: u8 = 0x04;
    const STORED: u32 = 1 << 31;

    let descriptor = *input;
    let [flags, sizes] = array(input)?;
    let options = INDEPENDENT | BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
    require(flags & !options == VERSION_1 && matches!(sizes, 0x40 | 0x50 | 0x60 | 0x70))?;
    let block_max = 1 << (8 + 2 * (sizes >> 4));
    let stated = if flags & CONTENT_SIZE != 0 { Some(u64::from_le_bytes(array(input)?)) } else { None };
    let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
    require(array(input)? == [(hash >> 8) as u8])?;
    if stated.is_some_and(|size| size > MAX_BATCH_BYTES as u64) {
        return Err(TooLarge);
    }

    let start = out.filled;
    loop {
        let length = u32::from_le_bytes(array(input)?);
        if length == 0 {
            break;
        }
        let block = take(input, (length & !STORED) as usize)?;
        require(block.len() <= block_max)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            require(u32::from_le_bytes(array(input)?) == XxHash32::oneshot(0, block))?;
        }
        if length & STORED != 0 {
            out.append(block)?;
        } else {
            lz4_block(block, block_max, if flags & INDEPENDENT != 0 { out.filled } else { start }, out)?;
        }
    }
    // The content checksum is skipped, as in Java. It would take a second pass, and the batch's CRC covers the input.
    if flags & CONTENT_CHECKSUM != 0 {
        take(input, 4)?;
    }
    require(stated.is_none_or(|size| size == (out.filled - start) as u64))
}

/// The block may refer back to the output from `history` on.
fn lz4_block(block: &[u8], block_max: usize, history: usize, out: &mut OutputBuffer) -> Result<(), InflateError> {
    loop {
        let (before, unfilled) = out.buffer.split_at_mut(out.filled);
        let limit = unfilled.len().min(block_max);
        let result = match &before[history..] {
            [] => block::decompress_into(block, &mut unfilled[..limit]),
            earlier => block::decompress_into_with_dict(block, &mut unfilled[..limit], earlier),
        };
        match result {
            Ok(size) => {
                out.filled += size;
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) if limit < block_max => out.grow()?,
            Err(_) => return Err(Damaged),
        }
    }
}

/// The members are unwrapped here because flate2 can reuse only a raw decoder. As in Java, whatever follows the last
/// is ignored.
fn gzip(decoder: &mut Decompress, mut input: &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    const MAGIC: &[u8] = &[0x1f, 0x8b, 8];
    require(input.starts_with(MAGIC))?;
    while let Some(member) = input.strip_prefix(MAGIC) {
        input = member;
        skip_gzip_header(&mut input)?;
        let start = out.filled;
        deflate(decoder, &mut input, out)?;
        let member = &out.buffer[start..out.filled];
        require(u32::from_le_bytes(array(&mut input)?) == crc_fast::crc32_iso_hdlc(member))?;
        require(u32::from_le_bytes(array(&mut input)?) as usize == member.len())?;
    }
    Ok(())
}

fn skip_gzip_header(input: &mut &[u8]) -> Result<(), InflateError> {
    const CHECKSUM: u8 = 0x02;
    const EXTRA: u8 = 0x04;
    const NAME: u8 = 0x08;
    const COMMENT: u8 = 0x10;

    let [flags, ..] = array::<7>(input)?;
    if flags & EXTRA != 0 {
        let length = u16::from_le_bytes(array(input)?);
        take(input, length.into())?;
    }
    for text in [NAME, COMMENT] {
        if flags & text != 0 {
            let end = input.iter().position(|&byte| byte == 0).ok_or(Damaged)?;
            take(input, end + 1)?;
        }
    }
    take(input, if flags & CHECKSUM != 0 { 2 } else { 0 }).map(drop)
}

fn deflate(decoder: &mut Decompress, input: &mut &[u8], out: &mut OutputBuffer) -> Result<(), InflateError> {
    decoder.reset(false);
    loop {
        let read_before = decoder.total_in();
        let written_before = decoder.total_out();
        let status = decoder.decompress(input, out.unfilled(), FlushDecompress::None).map_err(|_| Damaged)?;
        let read = decoder.total_in() - read_before;
        let written = decoder.total_out() - written_before;
        take(input, read as usize)?;
        out.filled += written as usize;
        if status == Status::StreamEnd {
            return Ok(());
        }
        // Only a call that gets nowhere shows what is missing: an output that is exactly full may still end.
        if read == 0 && written == 0 {
            require(out.unfilled().is_empty())?;
            out.grow()?;
        }
    }
}
