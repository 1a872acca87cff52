//! Tests through real pipelines and against the kernels. One that lacks what it needs is reported as ignored.

mod element;
mod engines;
mod exclusive;
mod kernels;
mod reference;
mod results;
mod scheduler;
mod support;

use support::Suite;

fn main() -> std::process::ExitCode {
    gst::init().expect("GStreamer starts");
    gstyolov8trt::register().expect("the elements register");
    gstyolov8trt::element::log_to_gstreamer();
    let mut suite = Suite::default();
    for add_tests in
        [element::add, engines::add, exclusive::add, kernels::add, reference::add, results::add, scheduler::add]
    {
        add_tests(&mut suite);
    }
    suite.run()
}
