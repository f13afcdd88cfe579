//! Compiles the protocol's messages to Rust, and to the descriptors by which they are read and
//! written as JSON.

use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=datastore.proto");
    let descriptors = protox::Compiler::new(["."])?
        .include_imports(true)
        .include_source_info(false)
        .open_file("datastore.proto")?
        .file_descriptor_set();
    let folder = std::env::var("OUT_DIR")?;
    std::fs::write(Path::new(&folder).join("descriptors"), descriptors.encode_to_vec())?;
    prost_build::Config::new().btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}
