//! Bytes that ask for gigabytes are refused by a process that the kernel allows 256 MiB.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_protocol::messages::ApiKey;
use pinlane::testing::Cluster;

use crate::support::batch::Batch;
use crate::support::binary::{Process, pinlane};
use crate::support::proxy::Proxy;

const MIB: usize = 1 << 20;

fn capped(bootstrap: &str) -> Process {
    let mut command = pinlane(["run", "--set", &format!("bootstrap.servers={bootstrap}")]);
    for setting in ["run.partitions=orders", "run.workers=1", "sink.format=value", "log.level=debug"] {
        command.args(["--set", setting]);
    }
    let cap = libc::rlimit { rlim_cur: 256 << 20, rlim_max: 256 << 20 };
    // SAFETY: `setrlimit` is a bare system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_DATA, &cap) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
    Process::spawn(&mut command)
}

fn cluster_with_one_record() -> Cluster {
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.produce("orders", 0, None, Some(b"good"));
    cluster
}

#[test]
fn a_decompression_bomb_is_refused_within_the_cap() {
    let zeros = vec![0; MIB];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    gzip.write_all(&zeros).and(lz4.write_all(&zeros)).unwrap();
    let snappy = snap::raw::Encoder::new().compress_vec(&zeros).unwrap();
    let snappy = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &(snappy.len() as u32).to_be_bytes(), &snappy].concat();
    let streams = [gzip.finish().unwrap(), snappy, lz4.finish().unwrap(), zstd::encode_all(&zeros[..], 1).unwrap()];

    for (codec, stream) in (1..).zip(streams) {
        let cluster = cluster_with_one_record();
        cluster.append("orders", 0, &Batch::of(["bomb"]).compressed(codec, |_| stream.repeat(512)).bytes());
        let mut process = capped(&cluster.bootstrap());
        process.wait_for_log("expands past the limit of 128 MiB");
        process.signal(libc::SIGTERM);
        let ended = process.finish();
        assert_eq!((ended.status.code(), ended.lines), (Some(1), vec!["good".into()]), "{}", ended.log);
    }
}

/// Spoils the first reply of a kind. The process must say why it refuses it, connect again and read on.
fn expect_refusal(api: ApiKey, complaint: &str, spoil: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) {
    let cluster = cluster_with_one_record();
    let is_spoiled = AtomicBool::new(false);
    let proxy = Proxy::start(&cluster.bootstrap(), move |key, reply| {
        if key != api as i16 {
            return;
        }
        let was_spoiled = is_spoiled.swap(true, Relaxed);
        if !was_spoiled {
            spoil(reply);
        }
    });
    let process = capped(&proxy.bootstrap());
    assert_eq!(process.lines(1), ["good"]);
    process.wait_for_log(complaint);
}

#[test]
fn an_absurd_frame_size_is_refused_within_the_cap() {
    for api in [ApiKey::Metadata, ApiKey::ListOffsets, ApiKey::Fetch] {
        for size in [i32::MAX, -1] {
            let complaint = format!("{size} bytes");
            expect_refusal(api, &complaint, move |reply| reply[..4].copy_from_slice(&size.to_be_bytes()));
        }
    }
}

#[test]
fn a_fetch_reply_whose_framing_never_ends_is_refused_within_the_cap() {
    expect_refusal(ApiKey::Fetch, "malformed", |reply| {
        let size = 1_i32 << 30;
        let correlation = &reply[4..8];
        let tagged_field_of_512_mib = [1, 0, 0x80, 0x80, 0x80, 0x80, 0x02];
        let head = [&size.to_be_bytes(), correlation, &tagged_field_of_512_mib].concat();
        *reply = vec![0; 300 * MIB];
        reply[..head.len()].copy_from_slice(&head);
    });
}
