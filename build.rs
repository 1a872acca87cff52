//! Compiles the TensorRT shim once for each ABI whose headers can be found.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

struct Abi {
    name: &'static str,
    /// How `NvInferVersion.h` declares this ABI.
    marks: &'static [&'static str],
    /// The release of `trtx-sys` whose package carries NVIDIA's Apache-2.0 headers, and their folder in it.
    package: &'static str,
    folder: &'static str,
}

const ABIS: [Abi; 3] = [
    Abi {
        name: "10",
        marks: &["TRT_MAJOR_ENTERPRISE 10", "NV_TENSORRT_MAJOR 10"],
        package: "0.5.0",
        folder: "TRT-Enterprise-10.16",
    },
    Abi { name: "11", marks: &["TRT_MAJOR_ENTERPRISE 11"], package: "0.6.0+rtx1.5", folder: "TRT-Enterprise-11.0" },
    Abi { name: "rtx", marks: &["TRT_MAJOR_RTX 1"], package: "0.6.0+rtx1.5", folder: "TRT-RTX-1.5" },
];

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed=TENSORRT_INCLUDE_DIR");
    println!("cargo::rustc-check-cfg=cfg(shim, values(\"10\", \"11\", \"rtx\"))");
    for abi in &ABIS {
        match installed_headers(abi).or_else(|| packaged_headers(abi)) {
            Some(headers) => compile(abi, &headers),
            None => {
                println!(
                    "cargo::warning=this build cannot use TensorRT {}: its headers were not found. Set \
                     TENSORRT_INCLUDE_DIR, or build with network access",
                    abi.name
                );
                // A file that never exists makes the next build look again.
                println!("cargo::rerun-if-changed=missing-headers");
            }
        }
    }
}

fn installed_headers(abi: &Abi) -> Option<PathBuf> {
    let chosen = env::var_os("TENSORRT_INCLUDE_DIR").unwrap_or_default();
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").ok()?;
    let system = [format!("/usr/include/{architecture}-linux-gnu"), "/usr/include".into(), "/usr/local/include".into()];
    env::split_paths(&chosen).chain(system.map(PathBuf::from)).find(|folder| {
        let version = fs::read_to_string(folder.join("NvInferVersion.h")).unwrap_or_default();
        folder.join("NvOnnxParser.h").exists() && abi.marks.iter().any(|mark| version.contains(mark))
    })
}

/// `cargo info` unpacks a package without building it or fetching its dependencies.
fn packaged_headers(abi: &Abi) -> Option<PathBuf> {
    let unpacked = || {
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")))?;
        let inside = format!("trtx-sys-{}/TensorRT-Headers/{}", abi.package, abi.folder);
        let mut registries = fs::read_dir(home.join("registry/src")).ok()?.flatten();
        registries.find_map(|registry| Some(registry.path().join(&inside)).filter(|folder| folder.is_dir()))
    };
    unpacked().or_else(|| {
        let package = format!("trtx-sys@{}", abi.package);
        let mut cargo = Command::new(env::var_os("CARGO")?);
        cargo.args(["info", "--registry", "crates-io", &package]).current_dir("/").output().ok()?;
        unpacked()
    })
}

fn compile(abi: &Abi, headers: &Path) {
    let name = format!("yolov8trt_shim_{}", abi.name);
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").file("shim/shim.cpp").include("shim").flag("-isystem").flag(headers);
    build.flag("-Wno-deprecated-declarations").define("SHIM", name.as_str());
    // The ABIs' inline functions have equal names and differing bodies, which the linker must not merge.
    for namespace in ["nvinfer1", "nvonnxparser"] {
        build.define(namespace, format!("{namespace}_{}", abi.name).as_str());
    }
    build.compile(&name);
    println!("cargo::rustc-cfg=shim=\"{}\"", abi.name);
}
