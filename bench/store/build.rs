fn main() {
    kinstore_build::generate();
}
