//! Text names a place without giving a path that could be opened.

use std::io;

use disk_lease::{Error, ErrorKind};

use crate::support::*;

#[tokio::test]
async fn values_show_pool_dataset_and_relative_path() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (pool, file) = (lease.disk().pool(), path(&lease, "file"));
    let (debug, root) = (lease.disk().dataset(DEBUG)?, path(&lease, ""));
    let shown = format!("[{pool}/crypt/debug] file");
    assert_eq!(file.to_string(), shown);
    assert_eq!(debug.to_string(), format!("[{pool}/crypt/debug]"));
    assert_eq!(format!("{lease:?}"), format!("Lease({pool})"));
    assert_eq!(format!("{:?}", lease.disk()), format!("ManagedDisk({pool})"));
    assert_eq!(format!("{debug:?}"), format!("Dataset({debug})"));

    let open = file.create().await?;
    let entry = root.read_dir().await?.next().unwrap()?;
    let (staged, claim) = (file.stage().await?, file.prepare_claim("key")?);
    let owned = file.open().await?.into_owned()?;
    let missing = error(file.join("below")?.read().await);
    let inventory = rig.registry().inventory();
    let real = rig.sled.root().as_str();
    for text in [
        format!("{file:?}"),
        format!("{:?}", file.location()),
        format!("{open:?}"),
        format!("{entry:?}"),
        format!("{staged:?}"),
        format!("{owned:?}"),
        format!("{claim:?}"),
        format!("{missing}"),
        format!("{missing:?}"),
        format!("{:?}", io::Error::from(missing)),
        format!("{inventory}"),
        format!("{inventory:?}"),
    ] {
        assert!(text.contains(&shown), "{text}");
        assert!(!text.contains(real) && !text.contains("pool/ext"), "{text}");
    }
    let command = lease.disk().command("cat").leased_arg(&file);
    assert_eq!(format!("{command:?}"), r#"LeasedCommand("cat")"#);
    assert!(!serde_json::to_string(&inventory)?.contains(real));
    let opened = std::fs::File::create(file.to_string());
    assert_eq!(opened.unwrap_err().kind(), io::ErrorKind::NotFound);
    Ok(())
}

#[tokio::test]
async fn a_failed_lookup_does_not_repeat_a_path_on_a_disk() {
    let rig = Rig::new().await;
    let (consumer, other) = (rig.registry().consumer("a"), rig.lease_other());
    let mut errors = vec![
        error(consumer.locate(rig.dir.with_file_name("unoffered")).await),
        error(consumer.locate(rig.dir.join("..")).await),
        error(other.disk().locate(&rig.dir).await),
    ];
    rig.expunge().await;
    errors.push(error(consumer.locate(&rig.dir).await));
    for error in errors {
        assert!(!error.to_string().contains("pool/ext"), "{error}");
    }
}

#[tokio::test]
async fn control_characters_are_escaped() -> TestResult {
    const RAW: &str = "a\n\x1b[2Jb";
    let rig = Rig::new().await;
    let lease = rig.lease(RAW).with_purpose(RAW);
    let file = path(&lease, RAW);
    let (open, claim) = (file.create().await?, file.prepare_claim(RAW)?);
    let mut texts = vec![
        file.to_string(),
        format!("{open:?}"),
        format!("{claim:?}"),
        format!("{:?}", rig.registry().consumer(RAW)),
        error(file.read_dir().await).to_string(),
        error(file.join(format!("/{RAW}"))).to_string(),
        error(DEBUG.child(RAW)).to_string(),
        error(lease.disk().command(RAW).output().await).to_string(),
    ];
    let _command = lease.disk().command(RAW).spawn();
    let holders = rig.registry().disk_status(rig.id).unwrap().holders;
    texts.extend(holders.iter().map(ToString::to_string));
    for text in texts {
        assert!(text.contains(r"a\n\u{1b}[2Jb"), "{text:?}");
        assert!(!text.contains(char::is_control), "{text:?}");
    }
    assert_eq!(names_in(&rig.dir), [RAW]);
    Ok(())
}

#[tokio::test]
async fn an_error_keeps_its_cause_and_place_and_no_disk() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test");
    let (missing, location) = {
        let file = path(&lease, "missing");
        (file.read().await.unwrap_err(), file.location())
    };
    lease.release();
    assert!(is_relinquished(&rig.expunge().await));

    let cause = io::Error::from(rustix::io::Errno::NOENT);
    assert_eq!(missing.to_string(), format!("cannot read {location}: {cause}"));
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    assert_eq!(missing.raw_os_error(), cause.raw_os_error());
    assert_eq!(missing.location(), Some(&location));
    assert_eq!(io::Error::from(missing).kind(), io::ErrorKind::NotFound);
    assert!(Error::from_io(&cause).is_none());

    // A missing disk must not pass for a missing file.
    let unknown = error(rig.registry().consumer("test").lease(id(9)));
    assert_eq!((unknown.location(), unknown.raw_os_error()), (None, None));
    assert_eq!(
        unknown.to_string(),
        format!("cannot lease disk {}: the disk is unknown", id(9))
    );
    assert_eq!(io::Error::from(unknown).kind(), io::ErrorKind::Other);
    Ok(())
}
