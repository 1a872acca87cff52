//! The `overlay` pad and `yolov8overlay`.

use gst_video::VideoFormat;
use gstyolov8trt::element::picture::FORMATS;

use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, through};
use crate::support::scene::{self, THREE, numbered, pixels};
use crate::support::{Backend, Need, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        the_pad_and_the_element_draw_the_same_in_every_format, nothing_is_drawn_with_no_flags,
        a_skipped_frame_shows_the_last_result, another_branch_never_sees_the_drawing,
    );
    tests!(suite.both(Need::Elements(&["videoscale"])): the_element_draws_in_the_right_place_after_scaling, results_follow_the_picture_between_a_scalers_borders);
}

fn the_pad_and_the_element_draw_the_same_in_every_format(backend: Backend) {
    let segmenter = using(&models::segmenter(&[([20., 20., 110., 110.], true)]), backend);
    for model in [segmenter, using(&models::poser(17, 3), backend)] {
        let outputs = "y.overlay ! appsink name=pad y.src ! yolov8overlay ! appsink name=element";
        let rig = Rig::playing(&format!("appsrc name=in ! yolov8trt name=y {model} {outputs}"));
        for format in FORMATS {
            let plain = scene::converted(&scene::three(), format);
            rig.push(&plain);
            let [pad, element] = ["pad", "element"].map(|name| rig.pull(name).unwrap());
            assert_eq!((pad.caps(), scene::result(&pad)), (plain.caps(), scene::result(&element)));
            assert!(pixels(&pad) == pixels(&element) && pixels(&pad) != pixels(&plain), "{format}");
        }
    }
}

fn nothing_is_drawn_with_no_flags(backend: Backend) {
    let drawn = |properties: &str| {
        pixels(&through(&format!("yolov8trt name=y {} {properties} y.overlay", colours(backend)), [scene::three()])[0])
    };
    let changed = |properties| drawn(properties).iter().zip(pixels(&scene::three())).filter(|(a, b)| *a != b).count();
    let [none, thin, thick, labelled] =
        ["draw=masks+keypoints", "draw=boxes line-width=1", "draw=boxes line-width=4", "line-width=1"].map(changed);
    assert!(none == 0 && thin > 0 && thick > 3 * thin && labelled > thin, "{none} {thin} {thick} {labelled}");
}

fn a_skipped_frame_shows_the_last_result(backend: Backend) {
    let frames = [scene::three(), scene::three(), scene::frame(scene::SIZE, &[])];
    for drawer in ["y.overlay", "! yolov8overlay"] {
        let drawn =
            through(&format!("yolov8trt name=y {} inference-interval=2 {drawer}", colours(backend)), frames.clone());
        assert!(!scene::result(&drawn[1]).inferred);
        assert!(pixels(&drawn[1]) == pixels(&drawn[0]) && pixels(&drawn[0]) != pixels(&frames[0]));
        assert!(pixels(&drawn[2]) == pixels(&frames[2]));
    }
}

fn another_branch_never_sees_the_drawing(backend: Backend) {
    let rig = Rig::playing(&format!(
        "appsrc name=in ! tee name=t ! queue ! appsink name=other wait-on-eos=false t. ! queue ! yolov8trt name=y {} \
         y.overlay ! identity sleep-time=2000 ! fakesink y.src ! yolov8overlay ! fakesink",
        colours(backend)
    ));
    rig.feed((0..30).map(numbered));
    rig.finish();
    let others = rig.samples("other");
    assert_eq!(others.len(), 30);
    for (number, other) in (0..).zip(&others) {
        assert!(pixels(other) == pixels(&numbered(number)));
        assert_eq!(gstyolov8trt::results(other.buffer().unwrap()).unwrap(), []);
    }
}

fn the_element_draws_in_the_right_place_after_scaling(backend: Backend) {
    let model = using(&models::boxes([128; 2], &[(THREE[1].1, 0.9)]), backend);
    let [small, large] = [128, 256].map(|side| scene::converted(&scene::frame([side; 2], &[]), VideoFormat::Rgbx));
    let scaled =
        through(&format!("yolov8trt {model} ! videoscale ! video/x-raw,width=256,height=256 ! yolov8overlay"), [small]);
    let direct = through(&format!("yolov8trt name=y {model} y.overlay"), [large.clone()]);
    assert!(pixels(&scaled[0]) == pixels(&direct[0]) && pixels(&direct[0]) != pixels(&large));
}

fn results_follow_the_picture_between_a_scalers_borders(backend: Backend) {
    for (caps, scale, border) in [
        ("width=128,height=128,pixel-aspect-ratio=1/1", [1.0, 1.0], [0.0, 16.0]),
        ("width=320,height=192,pixel-aspect-ratio=1/1", [2.0, 2.0], [32.0, 0.0]),
        ("width=256,height=96", [2.0, 1.0], [0.0, 0.0]),
    ] {
        let out =
            through(&format!("yolov8trt {} ! videoscale ! video/x-raw,{caps}", colours(backend)), [scene::three()])
                .remove(0);
        let info = gst_video::VideoInfo::from_caps(out.caps().unwrap()).unwrap();
        let found = scene::objects_in(&gstyolov8trt::results_in(out.buffer().unwrap(), &info).unwrap()[0]);
        let moved = |edges: [f32; 4]| std::array::from_fn(|side| edges[side] * scale[side % 2] + border[side % 2]);
        scene::assert_within(&found, &THREE.map(|(class, edges)| (class, moved(edges))), 1.5);
    }
}
