//! Reads a file of lines from its end, in constant memory however long a line is.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The position after the last newline that lies before `end`, or zero.
pub(super) fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = [0; 8192];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = block.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// The number that follows `prefix` in the line whose newline ends at `end`. `None` if the line starts otherwise.
pub(super) fn last_offset(file: &File, end: u64, prefix: &[u8]) -> io::Result<Option<i64>> {
    const LONGEST_NUMBER: usize = "9223372036854775807,".len();
    let start = line_start(file, end - 1)?;
    let mut head = vec![0; (end - start).min((prefix.len() + LONGEST_NUMBER) as u64) as usize];
    file.read_exact_at(&mut head, start)?;
    let number = head.strip_prefix(prefix).and_then(|rest| rest.get(..rest.iter().position(|&byte| byte == b',')?));
    Ok(number.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()))
}
