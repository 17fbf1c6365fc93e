//! Uses everything that `clippy.toml` disallows, so that `.ci/lint-consumers` can
//! see each entry fire. None of it is ever run.

#![allow(dead_code, deprecated, unused_must_use)]

use camino::Utf8Path;

fn std_calls(p: &Utf8Path, mode: fn() -> std::fs::Permissions) {
    std::fs::canonicalize(p);
    std::fs::copy(p, p);
    std::fs::create_dir(p);
    std::fs::create_dir_all(p);
    std::fs::exists(p);
    std::fs::hard_link(p, p);
    std::fs::metadata(p);
    std::fs::read(p);
    std::fs::read_dir(p);
    std::fs::read_link(p);
    std::fs::read_to_string(p);
    std::fs::remove_dir(p);
    std::fs::remove_dir_all(p);
    std::fs::remove_file(p);
    std::fs::rename(p, p);
    std::fs::set_permissions(p, mode());
    std::fs::symlink_metadata(p);
    std::fs::write(p, "");
    std::fs::soft_link(p, p);
    std::os::unix::fs::symlink(p, p);
    std::os::unix::fs::chown(p, None, None);
    std::os::unix::fs::lchown(p, None, None);
    std::env::set_current_dir(p);
}

fn tokio_calls(p: &Utf8Path, mode: fn() -> std::fs::Permissions) {
    tokio::fs::canonicalize(p);
    tokio::fs::copy(p, p);
    tokio::fs::create_dir(p);
    tokio::fs::create_dir_all(p);
    tokio::fs::try_exists(p);
    tokio::fs::hard_link(p, p);
    tokio::fs::metadata(p);
    tokio::fs::read(p);
    tokio::fs::read_dir(p);
    tokio::fs::read_link(p);
    tokio::fs::read_to_string(p);
    tokio::fs::remove_dir(p);
    tokio::fs::remove_dir_all(p);
    tokio::fs::remove_file(p);
    tokio::fs::rename(p, p);
    tokio::fs::set_permissions(p, mode());
    tokio::fs::symlink_metadata(p);
    tokio::fs::write(p, "");
    tokio::fs::symlink(p, p);
}

fn path_calls(p: &Utf8Path) {
    std::path::Path::canonicalize(p.as_std_path());
    std::path::Path::exists(p.as_std_path());
    std::path::Path::is_dir(p.as_std_path());
    std::path::Path::is_file(p.as_std_path());
    std::path::Path::is_symlink(p.as_std_path());
    std::path::Path::metadata(p.as_std_path());
    std::path::Path::read_dir(p.as_std_path());
    std::path::Path::read_link(p.as_std_path());
    std::path::Path::symlink_metadata(p.as_std_path());
    std::path::Path::try_exists(p.as_std_path());
}

fn camino_calls(p: &Utf8Path) {
    camino::Utf8Path::canonicalize(p);
    camino::Utf8Path::canonicalize_utf8(p);
    camino::Utf8Path::exists(p);
    camino::Utf8Path::is_dir(p);
    camino::Utf8Path::is_file(p);
    camino::Utf8Path::is_symlink(p);
    camino::Utf8Path::metadata(p);
    camino::Utf8Path::read_dir(p);
    camino::Utf8Path::read_dir_utf8(p);
    camino::Utf8Path::read_link(p);
    camino::Utf8Path::read_link_utf8(p);
    camino::Utf8Path::symlink_metadata(p);
    camino::Utf8Path::try_exists(p);
}

fn tempfile_calls(p: &Utf8Path) {
    tempfile::tempdir();
    tempfile::tempdir_in(p);
    tempfile::tempfile();
    tempfile::tempfile_in(p);
    camino_tempfile::tempdir();
    camino_tempfile::tempdir_in(p);
    camino_tempfile::tempfile();
    camino_tempfile::tempfile_in(p);
    tempfile::spooled_tempfile(0);
    tempfile::spooled_tempfile_in(0, p);
}

fn fs_err_calls(p: &Utf8Path, mode: fn() -> std::fs::Permissions) {
    fs_err::canonicalize(p);
    fs_err::copy(p, p);
    fs_err::create_dir(p);
    fs_err::create_dir_all(p);
    fs_err::exists(p);
    fs_err::hard_link(p, p);
    fs_err::metadata(p);
    fs_err::read(p);
    fs_err::read_dir(p);
    fs_err::read_link(p);
    fs_err::read_to_string(p);
    fs_err::remove_dir(p);
    fs_err::remove_dir_all(p);
    fs_err::remove_file(p);
    fs_err::rename(p, p);
    fs_err::set_permissions(p, mode());
    fs_err::symlink_metadata(p);
    fs_err::write(p, "");
    fs_err::soft_link(p, p);
    fs_err::os::unix::fs::symlink(p, p);
    fs_err::tokio::canonicalize(p);
    fs_err::tokio::copy(p, p);
    fs_err::tokio::create_dir(p);
    fs_err::tokio::create_dir_all(p);
    fs_err::tokio::try_exists(p);
    fs_err::tokio::hard_link(p, p);
    fs_err::tokio::metadata(p);
    fs_err::tokio::read(p);
    fs_err::tokio::read_dir(p);
    fs_err::tokio::read_link(p);
    fs_err::tokio::read_to_string(p);
    fs_err::tokio::remove_dir(p);
    fs_err::tokio::remove_dir_all(p);
    fs_err::tokio::remove_file(p);
    fs_err::tokio::rename(p, p);
    fs_err::tokio::set_permissions(p, mode());
    fs_err::tokio::symlink_metadata(p);
    fs_err::tokio::write(p, "");
    fs_err::tokio::symlink(p, p);
    fs_err::PathExt::fs_err_canonicalize(p.as_std_path());
    fs_err::PathExt::fs_err_metadata(p.as_std_path());
    fs_err::PathExt::fs_err_read_dir(p.as_std_path());
    fs_err::PathExt::fs_err_read_link(p.as_std_path());
    fs_err::PathExt::fs_err_symlink_metadata(p.as_std_path());
    fs_err::PathExt::fs_err_try_exists(p.as_std_path());
}

fn glob_and_atomicwrites_calls(p: &Utf8Path) {
    glob::glob(p.as_str());
    glob::glob_with(p.as_str(), glob::MatchOptions::new());
    atomicwrites::move_atomic(p.as_std_path(), p.as_std_path());
    atomicwrites::replace_atomic(p.as_std_path(), p.as_std_path());
}

struct Types(
    std::fs::DirBuilder,
    std::fs::File,
    std::fs::OpenOptions,
    tokio::fs::DirBuilder,
    tokio::fs::File,
    tokio::fs::OpenOptions,
    fs_err::File,
    fs_err::OpenOptions,
    fs_err::tokio::DirBuilder,
    fs_err::tokio::File,
    fs_err::tokio::OpenOptions,
    tempfile::Builder<'static, 'static>,
    tempfile::NamedTempFile,
    tempfile::SpooledTempFile,
    tempfile::TempDir,
    tempfile::TempPath,
    camino_tempfile::Builder<'static, 'static>,
    camino_tempfile::NamedUtf8TempFile,
    camino_tempfile::Utf8TempDir,
    camino_tempfile::Utf8TempPath,
    walkdir::WalkDir,
    atomicwrites::AtomicFile,
);
