//! Stops the build with one clear message on a system that farside does not run on.

fn main() {
    let target = |name: &str| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    if target("OS") != "linux" || target("POINTER_WIDTH") != "64" {
        println!("cargo::error=farside runs on 64-bit Linux only");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
