//! Zipping a zone's logs into a temporary file, and serving that.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::download::{serve, serve_by_hand, serve_stream};
use super::write_logs;
use crate::calls::BUFFER;
use crate::harness::{Ratios, is_selected, row};
use crate::sled::MountedSled;

pub fn run(
    sled: &'static MountedSled,
    count: usize,
    mean_len: usize,
    times: u32,
) -> Ratios {
    let name = format!("job: zip and serve {count} logs of about {mean_len} B");
    is_selected(&name).then_some(())?;
    write_logs(&sled.logs, count, mean_len);
    let len = zip_with_std(sled, 0).unwrap().stream_position().unwrap();
    row(
        &name,
        times,
        &[
            task!("leased", assert_eq!(leased(sled).await?, len)),
            task!("today", assert_eq!(today(sled).await?, len)),
            task!("expert", assert_eq!(expert(sled).await?, len)),
        ],
    )
}

async fn leased(sled: &'static MountedSled) -> io::Result<u64> {
    let source = sled.consumer.lease(sled.logs.location.disk())?;
    let debug = sled.consumer.lease(sled.archive.location.disk())?;
    let debug = debug.disk().path(&sled.archive.location)?;
    let zipped = debug.spawn_blocking(move |debug| {
        let logs = source.disk().blocking().path(&sled.logs.location)?;
        let mut zip =
            ZipWriter::new(BufWriter::with_capacity(BUFFER, debug.tempfile()?));
        for log in logs.read_dir()? {
            let log = log?;
            // A `BufReader` zeroes its whole buffer for any file but std's.
            let size = BUFFER.min(log.metadata().len() as usize);
            let file = BufReader::with_capacity(size, log.path().open()?);
            add(&mut zip, log.file_name(), file)?;
        }
        let mut file = zip.finish()?.into_inner()?;
        let len = file.stream_position()?;
        io::Result::Ok(file.into_owned()?.into_async().into_stream(0..len))
    });
    serve_stream(zipped.await??).await
}

/// Sled-agent zips on the runtime's thread.
async fn today(sled: &MountedSled) -> io::Result<u64> {
    serve(tokio::fs::File::from_std(zip_with_std(sled, 0)?), 0, u64::MAX).await
}

async fn expert(sled: &'static MountedSled) -> io::Result<u64> {
    serve_by_hand(|| {
        let mut file = zip_with_std(sled, BUFFER)?;
        let len = file.stream_position()?;
        file.rewind()?;
        Ok(file.take(len))
    })
    .await
}

fn zip_with_std(
    sled: &MountedSled,
    buffer: usize,
) -> io::Result<std::fs::File> {
    let file = camino_tempfile::tempfile_in(&sled.archive.real)?;
    let mut zip = ZipWriter::new(BufWriter::with_capacity(buffer, file));
    for log in sled.logs.real.read_dir_utf8()? {
        let log = log?;
        log.metadata()?;
        let file = std::fs::File::open(log.path())?;
        add(&mut zip, log.file_name(), BufReader::with_capacity(buffer, file))?;
    }
    Ok(zip.finish()?.into_inner()?)
}

fn add(
    zip: &mut ZipWriter<impl Write + Seek>,
    name: &str,
    mut log: impl Read,
) -> io::Result<()> {
    let fastest = SimpleFileOptions::default().compression_level(Some(1));
    zip.start_file(name, fastest)?;
    io::copy(&mut log, zip).map(drop)
}
