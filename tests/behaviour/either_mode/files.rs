//! Open files.

use std::io::{ErrorKind as IoKind, IoSlice, SeekFrom};

use disk_lease::ErrorKind;

use super::{Read, Seek, Write};
use crate::support::*;

#[tokio::test]
async fn each_way_of_opening_treats_old_content_as_std_does() -> TestResult {
    set_up!(rig, root);
    let path = root.join("file")?;
    assert_eq!(kind(io!(path.open())), ErrorKind::NotFound);
    assert_eq!(kind(io!(path.open_read_write())), ErrorKind::NotFound);

    let mut file = io!(path.create_new())?;
    io!(file.write_all(b"first"))?;
    io!(file.close())?;
    assert_eq!(error(io!(path.create_new())).io_kind(), IoKind::AlreadyExists);
    assert_eq!(rig.real("file"), "first");

    let mut file = io!(path.open_read_write())?;
    io!(file.write_all(b"F"))?;
    io!(file.flush())?;
    assert_eq!(rig.real("file"), "First");

    let mut file = io!(path.append())?;
    io!(file.write_all(b"!"))?;
    io!(file.rewind())?;
    io!(file.write_all(b"?"))?;
    io!(file.sync_all())?;
    assert_eq!(rig.real("file"), "First!?");
    assert_eq!(io!(file.stream_position())?, 7);

    io!(io!(path.create())?.close())?;
    assert_eq!(rig.real("file"), "");
    Ok(())
}

#[tokio::test]
async fn seeks_count_accepted_bytes_and_refuse_bad_offsets() -> TestResult {
    set_up!(rig, root);
    let mut file = io!(root.join("file")?.create())?;
    io!(file.write_all(b"0123456789"))?;
    assert_eq!(io!(file.metadata())?.len(), 10);
    assert_eq!(io!(file.seek(SeekFrom::End(-3)))?, 7);
    assert_eq!(io!(file.seek(SeekFrom::Current(-2)))?, 5);
    for bad in
        [SeekFrom::Current(-6), SeekFrom::End(-11), SeekFrom::Start(1 << 63)]
    {
        assert_eq!(error(io!(file.seek(bad))).io_kind(), IoKind::InvalidInput);
    }
    let mut two = [0; 2];
    io!(file.read_exact(&mut two))?;
    assert_eq!(&two, b"56");

    io!(file.seek(SeekFrom::Start(12)))?;
    io!(file.write_all(b"x"))?;
    io!(file.close())?;
    assert_eq!(rig.real("file"), "0123456789\0\0x");
    Ok(())
}

#[tokio::test]
async fn a_refused_seek_after_an_append_stays_at_the_end() -> TestResult {
    set_up!(_rig, root);
    let mut file = io!(root.join("file")?.append())?;
    for (bad, end) in [(SeekFrom::End(-99), 3), (SeekFrom::Current(-99), 6)] {
        io!(file.write_all(b"abc"))?;
        assert_eq!(error(io!(file.seek(bad))).io_kind(), IoKind::InvalidInput);
        assert_eq!(io!(file.stream_position())?, end);
    }
    Ok(())
}

#[tokio::test]
async fn a_long_stream_of_small_pieces_arrives_whole() -> TestResult {
    set_up!(rig, root);
    let (path, bytes) = (root.join("file")?, pattern(2_000_003));
    let mut file = io!(path.create())?;
    for piece in bytes.chunks(997) {
        io!(file.write_all(piece))?;
    }
    io!(file.flush())?;
    assert!(std::fs::read(rig.dir.join("file"))? == bytes);

    let (mut file, mut piece) = (io!(path.open())?, [0; 509]);
    for expected in bytes.chunks(piece.len()) {
        io!(file.read_exact(&mut piece[..expected.len()]))?;
        assert_eq!(&piece[..expected.len()], expected);
    }
    assert_eq!(io!(file.read(&mut piece))?, 0);
    Ok(())
}

#[tokio::test]
async fn a_temporary_file_has_no_name() -> TestResult {
    set_up!(rig, root);
    let (mut file, mut text) = (io!(root.tempfile())?, String::new());
    io!(file.write_all(b"scratch"))?;
    io!(file.rewind())?;
    io!(file.read_to_string(&mut text))?;
    assert_eq!(text, "scratch");
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}

#[tokio::test]
async fn an_owned_file_holds_the_disk_in_its_own_right() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("bundles");
    let path = super::disk(&lease).dataset(DEBUG)?.join("file")?;
    let mut file = io!(path.create())?;
    io!(file.write_all(b"one "))?;
    let mut file = file.into_owned()?;
    assert_eq!(file.location(), path.location());
    assert_eq!(rig.holders(), ["bundles: lease", "bundles: lease, file file"]);
    lease.release();

    let release = rig.expunge().await;
    assert!(file.lease().is_release_requested());
    assert_eq!(held_by(&release), ["bundles: lease, file file"]);
    io!(file.write_all(b"two"))?;
    io!(file.close())?;
    assert!(is_relinquished(&release));
    assert_eq!(rig.real("file"), "one two");
    Ok(())
}

#[tokio::test]
async fn a_failed_write_stays_failed() -> TestResult {
    set_up!(rig, root);
    let mut file = io!(root.join("file")?.create())?;
    io!(file.write_all(b"good"))?;
    io!(file.seek(NO_ROOM))?;
    let first = error(io!(file.write_all(b"bad")).and(io!(file.flush())));
    assert_eq!(first.kind(), ErrorKind::Io);
    assert!(first.raw_os_error().is_some());

    for later in [
        error(io!(file.flush())),
        error(io!(file.rewind())),
        error(io!(file.write(b"more"))),
        error(io!(file.write(b""))),
        error(io!(file.read(&mut [0]))),
        error(io!(file.metadata())),
        error(io!(file.sync_all())),
        error(io!(file.close())),
    ] {
        assert_eq!(later.to_string(), first.to_string());
    }
    assert_eq!(rig.real("file"), "good");
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn a_new_length_comes_after_accepted_bytes_and_keeps_the_position()
-> TestResult {
    set_up!(rig, root);
    let (path, mut text) = (root.join("file")?, String::new());
    let mut file = io!(path.create())?;
    io!(file.write_all(b"abcdef"))?;
    let mut reader = io!(path.open())?;
    io!(reader.read_exact(&mut [0]))?;

    io!(file.set_len(2))?;
    io!(file.write_all(b"g"))?;
    io!(file.set_len(8))?;
    assert_eq!(rig.real("file"), "ab\0\0\0\0g\0");
    io!(reader.read_to_string(&mut text))?;
    assert_eq!(text, "b\0\0\0\0g\0");

    let control = std::fs::File::create(rig.dir.join("control"))?;
    let refused = control.set_len(u64::MAX).unwrap_err().kind();
    assert_eq!(error(io!(file.set_len(u64::MAX))).io_kind(), refused);
    io!(file.close())?;
    Ok(())
}

#[tokio::test]
async fn any_file_can_be_synced_with_all_that_was_accepted() -> TestResult {
    set_up!(rig, root);
    let path = root.join("file")?;
    let (mut writer, reader) = (io!(path.create())?, io!(path.open())?);
    io!(writer.write_all(b"1"))?;
    io!(writer.sync_data())?;
    assert_eq!(rig.real("file"), "1");
    io!(writer.write_all(b"2"))?;
    io!(reader.sync_all())?;
    assert_eq!(rig.real("file"), "12");
    io!(writer.write_all(b"3"))?;
    io!(reader.into_owned()?.sync_data())?;
    assert_eq!(rig.real("file"), "123");
    Ok(())
}

#[tokio::test]
async fn a_vectored_write_takes_every_slice() -> TestResult {
    set_up!(rig, root);
    let bytes = pattern(200_000);
    let slices = [&[], &bytes[..3], &[], &bytes[3..70_000], &bytes[70_000..]];
    let slices = slices.map(IoSlice::new);
    let mut control = std::fs::File::create(rig.dir.join("control"))?;
    let taken = std::io::Write::write_vectored(&mut control, &slices)?;
    assert_eq!(taken, bytes.len());

    let path = root.join("file")?;
    for mut file in [io!(path.create())?, io!(path.append())?] {
        assert_eq!(io!(file.write_vectored(&slices))?, taken);
        assert_eq!(io!(file.write_vectored(&[]))?, 0);
        assert_eq!(io!(file.stream_position())?, io!(path.metadata())?.len());
    }
    assert!(io!(path.read())? == bytes.repeat(2));
    Ok(())
}
