//! Only the registry makes a `Withdrawn`.

use disk_lease::Withdrawn;

fn destroy(_proof: &Withdrawn) {}

fn delete(lent: &Withdrawn) {
    destroy(lent);
    println!("{} is gone", lent.dataset());
}

fn main() {}
