//! Generates `index.yaml`.

fn main() {
    kinstore_build::generate();
}
