//! A claim that is thrown away has either let go at once, or never will.

#![deny(unused_must_use)]

use disk_lease::{Claim, LeasedPath, Result};

fn choose(dir: LeasedPath<'_>, claims: &mut Vec<Claim>) -> Result<()> {
    claims.push(dir.prepare_claim("coreadm")?.begin());
    claims.push(dir.prepare_claim("dumpadm")?.begin());
    println!("{} claims", claims.len());
    Ok(())
}

fn main() {}
