//! What an open file shows of another program's writes.

use std::fs::{self, File};
use std::io::SeekFrom;

use super::{Read, Seek, Write};
use crate::support::*;

/// The rest of one of our files.
macro_rules! rest {
    ($file:expr) => {{
        let mut text = String::new();
        io!($file.read_to_string(&mut text))?;
        text
    }};
}

fn append(rig: &Rig, name: &str, text: &str) -> std::io::Result<()> {
    let mut file = File::options().append(true).open(rig.dir.join(name))?;
    std::io::Write::write_all(&mut file, text.as_bytes())
}

#[tokio::test]
async fn a_rewind_shows_what_a_command_wrote() -> TestResult {
    set_up!(rig, root);
    let path = root.join("file")?;
    io!(path.write("old"))?;
    let mut ours = io!(path.open())?;
    let mut control = File::open(rig.dir.join("file"))?;
    io!(ours.read_exact(&mut [0; 3]))?;
    assert_eq!(std::io::read_to_string(&control)?, "old");

    let rewrite = root.disk().command("sh").args(["-c", r#"printf new >"$0""#]);
    assert!(io!(rewrite.leased_arg(&path).output())?.status.success());
    std::io::Seek::rewind(&mut control)?;
    assert_eq!(std::io::read_to_string(&control)?, "new");
    io!(ours.rewind())?;
    assert_eq!(rest!(ours), "new");
    Ok(())
}

#[tokio::test]
async fn a_seek_that_goes_nowhere_still_reads_afresh() -> TestResult {
    set_up!(rig, root);
    for to in [SeekFrom::Current(0), SeekFrom::Start(1), SeekFrom::End(-3)] {
        fs::write(rig.dir.join("file"), "-old")?;
        let mut file = io!(root.join("file")?.open())?;
        io!(file.read_exact(&mut [0]))?;
        fs::write(rig.dir.join("file"), "-new")?;
        assert_eq!(io!(file.seek(to))?, 1);
        assert_eq!(rest!(file), "new", "{to:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_end_of_a_file_is_never_remembered() -> TestResult {
    set_up!(rig, root);
    for len in [4, 4, 4, 16 << 10, 100_000, 1 << 20].repeat(10) {
        fs::write(rig.dir.join("log"), vec![0; len])?;
        let mut ours = io!(root.join("log")?.open())?;
        let mut control = File::open(rig.dir.join("log"))?;
        for piece in vec![0; len].chunks_mut(4_000) {
            std::io::Read::read_exact(&mut control, piece)?;
            io!(ours.read_exact(piece))?;
        }
        for more in ["more", "", "again"] {
            append(&rig, "log", more)?;
            assert_eq!(std::io::read_to_string(&control)?, more);
            assert_eq!(rest!(ours), more, "after {len} bytes");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_appender_stands_at_the_end_of_its_own_write() -> TestResult {
    set_up!(rig, root);
    let mut ours = io!(root.join("ours")?.append())?;
    io!(ours.write_all(b"mine"))?;
    io!(ours.flush())?;
    let mut options = File::options();
    options.read(true).append(true).create(true);
    let mut control = options.open(rig.dir.join("control"))?;
    std::io::Write::write_all(&mut control, b"mine")?;

    for name in ["ours", "control"] {
        append(&rig, name, "theirs")?;
    }
    assert_eq!(std::io::read_to_string(&control)?, "theirs");
    assert_eq!(rest!(ours), "theirs");
    Ok(())
}
