use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=sql");
    println!("cargo::rerun-if-env-changed=TOWLINE_CHECK_SQL");
    // `DATABASE_URL` is one of Towline's own settings, and must not make a build connect to it.
    let offline = env::var_os("TOWLINE_CHECK_SQL").is_none();
    println!("cargo::rustc-env=SQLX_OFFLINE={offline}");

    let mut files = fs::read_dir("sql")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "sql"));
    files.sort();
    let source = files.iter().map(fs::read_to_string).collect::<io::Result<String>>()?;
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(folder.join("source.sql"), source)
}
