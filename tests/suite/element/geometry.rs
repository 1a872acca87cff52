//! From the network's input back to the frame: padding, turns and crops.

use gst::prelude::*;
use gst_video::{VideoCropMeta, VideoFormat, VideoFrameFlags, VideoMeta};
use gstyolov8trt::Rect;

use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, detect, quoted, refusal, through, to_json};
use crate::support::scene::{self, THREE, assert_finds, assert_within, objects};
use crate::support::{Backend, Need, Suite, assert_mentions, process, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        odd_sizes_map_back_exactly, a_box_that_reaches_into_the_padding_is_clipped, masks_keep_to_frame_and_box,
        crop_metadata_is_honoured, a_crop_outside_the_picture_is_an_error,
    );
    tests!(suite.both(Need::Elements(&["videoflip"])):
        every_direction_is_the_one_that_videoflip_shows, a_turn_made_upstream_is_not_made_again);
    tests!(suite.both(Need::Elements(&["jpegenc", "jpegdec", "qtmux", "qtdemux"])):
        a_rotated_movie_is_analysed_upright,
    );
}

fn odd_sizes_map_back_exactly(backend: Backend) {
    let edges = [100., 200., 400., 420.];
    let rig = Rig::playing(&to_json(&using(&models::boxes([640; 2], &[(edges, 0.9)]), backend)));
    for (size, content, pad) in [
        ([1280, 722], [640., 361.], [0., 139.]),
        ([1280, 721], [640., 360.], [0., 140.]),
        ([1080, 1920], [360., 640.], [140., 0.]),
        ([1279, 719], [640., 360.], [0., 140.]),
        ([320, 240], [640., 480.], [0., 80.]),
        ([4096, 2], [640., 1.], [0., 319.]),
        ([1, 1], [640., 640.], [0., 0.]),
    ] {
        let back =
            |side: usize| ((edges[side] - pad[side % 2]) / content[side % 2]).clamp(0.0, 1.0) * size[side % 2] as f32;
        assert_within(&objects(&rig.ask(&scene::frame(size, &[]))), &[(0, [0, 1, 2, 3].map(back))], 0.01);
    }
}

fn a_box_that_reaches_into_the_padding_is_clipped(backend: Backend) {
    let rig = Rig::playing(&to_json(&using(&models::boxes([128; 2], &[([15.6, 15.6, 112.4, 112.4], 0.9)]), backend)));
    for (size, edges) in [([128, 96], [15.6, 0., 112.4, 96.]), ([96, 128], [0., 15.6, 96., 112.4])] {
        assert_within(&objects(&rig.ask(&scene::frame(size, &[]))), &[(0, edges)], 0.01);
    }
}

fn masks_keep_to_frame_and_box(backend: Backend) {
    let candidates = [
        ([-20., -20., 30., 30.], false),
        ([60., 60., 62., 62.], false),
        ([20., 20., 110., 110.], true),
        ([100., 100., 120., 110.], true),
    ];
    let frames = [[128, 96], [2048, 2400]].map(|size| scene::frame(size, &[]));
    let results = through(&format!("yolov8trt {}", using(&models::segmenter(&candidates), backend)), frames);
    let masks = |frame: usize| scene::result(&results[frame]).detections.into_iter().map(|found| found.mask.unwrap());
    let bounds = |frame| masks(frame).map(|mask| mask.bounds().unwrap()).collect::<Vec<_>>();
    let rect = |x, y, width, height| Rect { x, y, width, height };
    // The last candidate's mask is empty, so it is dropped.
    assert_eq!(bounds(0), [rect(0, 0, 30, 14), rect(60, 44, 2, 2), rect(32, 16, 64, 64)]);
    assert_eq!(masks(0).take(2).map(|mask| mask.area()).collect::<Vec<_>>(), [30 * 14, 4]);
    // This frame is 109 input pixels wide after a pad of 9, so the square starts at (32 - 9) * 2048 / 109.
    let Rect { x, y, width, height } = bounds(1)[2];
    assert!(scene::is_near(&[x, y, x + width, y + height].map(|edge| edge as f32), &[432.1, 600., 1634.6, 1800.], 1.0));
}

/// A frame of 256x192 with `THREE` at (64, 48), and one more object outside that part.
fn larger_frame(crop: (u32, u32, u32, u32)) -> (gst::Sample, Vec<scene::Object>) {
    let inside: Vec<_> = THREE.map(|(class, [a, b, c, d])| (class, [a + 64., b + 48., c + 64., d + 48.])).into();
    let frame = scene::frame([256, 192], &[&inside[..], &[(0, [8., 8., 56., 40.])]].concat());
    let with_metas = scene::edited(&frame, |buffer| {
        VideoMeta::add(buffer, VideoFrameFlags::empty(), VideoFormat::Rgb, 256, 192).unwrap();
        VideoCropMeta::add(buffer, crop);
    });
    (with_metas, inside)
}

fn crop_metadata_is_honoured(backend: Backend) {
    let rig =
        Rig::playing(&format!("{} y.overlay ! appsink name=out", to_json(&format!("{} draw=0", colours(backend)))));
    let crop_of = |sample: &gst::Sample| sample.buffer().unwrap().meta::<VideoCropMeta>().map(|crop| crop.rect());
    let (frame, inside) = larger_frame((64, 48, 128, 96));
    assert_finds(&rig.ask(&frame), &inside);
    assert_eq!(crop_of(&rig.pull("out").unwrap()), crop_of(&frame));

    // Caps may also give the size after cropping.
    assert_finds(
        &rig.ask(&scene::sample(frame.buffer_owned().unwrap(), &scene::three().caps_owned().unwrap())),
        &THREE,
    );
    let copy = rig.pull("out").unwrap();
    assert!(crop_of(&copy).is_none() && scene::pixels(&copy) == scene::pixels(&scene::three()));
}

fn a_crop_outside_the_picture_is_an_error(backend: Backend) {
    assert_mentions(&refusal(&colours(backend), larger_frame((200, 48, 128, 96)).0), &["256x192", "crop"]);
}

const UPRIGHT: [f32; 4] = [16., 32., 48., 56.];

/// A model that finds a box at the same place in the upright picture, whatever it shows.
fn upright_box(backend: Backend) -> String {
    using(&models::boxes([128; 2], &[(UPRIGHT, 0.9)]), backend)
}

fn every_direction_is_the_one_that_videoflip_shows(backend: Backend) {
    let [set, tagged] = [(); 2].map(|()| Rig::playing(&to_json(&upright_box(backend))));
    let finder = Rig::playing(&to_json(&format!("{} letterbox=square", colours(backend))));
    let blank = scene::frame([128; 2], &[]);
    tagged.ask(&blank);
    for (direction, tag) in [
        ("identity", "rotate-0"),
        ("90r", "rotate-90"),
        ("180", "rotate-180"),
        ("90l", "rotate-270"),
        ("horiz", "flip-rotate-0"),
        ("ur-ll", "flip-rotate-90"),
        ("vert", "flip-rotate-180"),
        ("ul-lr", "flip-rotate-270"),
    ] {
        set.detector().set_property_from_str("video-direction", direction);
        let stored = objects(&set.ask(&blank));
        let shown = through(&format!("videoflip video-direction={direction}"), [scene::frame([128; 2], &stored)]);
        assert!(scene::pixels(&shown[0]) == scene::pixels(&scene::frame([128; 2], &[(0, UPRIGHT)])), "{direction}");

        let mut tags = gst::TagList::new();
        tags.make_mut().add::<gst::tags::ImageOrientation>(&tag, gst::TagMergeMode::Replace);
        assert!(tagged.pad("in", "src").push_event(gst::event::Tag::new(tags)));
        assert_eq!(objects(&tagged.ask(&blank)), stored, "{tag}");

        // The pixels turn the same way as the boxes, so objects are found where they are stored.
        finder.detector().set_property_from_str("video-direction", direction);
        assert_finds(&finder.ask(&scene::three()), &THREE);
    }
}

fn a_turn_made_upstream_is_not_made_again(backend: Backend) {
    let blank = scene::frame([128; 2], &[]);
    let turned = objects(&detect(&format!("{} video-direction=90r", upright_box(backend)), [blank.clone()])[0]);
    for (flip, expected) in [("auto", vec![(0, UPRIGHT)]), ("90r", vec![(0, UPRIGHT)]), ("identity", turned)] {
        let source = format!("appsrc name=in ! videoflip video-direction={flip} ! queue");
        let rig = Rig::playing(&to_json(&upright_box(backend)).replace("appsrc name=in", &source));
        rig.ask(&blank);
        let mut tags = gst::TagList::new();
        tags.make_mut().add::<gst::tags::ImageOrientation>(&"rotate-90", gst::TagMergeMode::Replace);
        assert!(rig.pad("in", "src").push_event(gst::event::Tag::new(tags)));
        assert_finds(&rig.ask(&blank), &expected);
    }
}

fn a_rotated_movie_is_analysed_upright(backend: Backend) {
    let path = process::folder().join("phone.mov");
    let movie = quoted(&path);
    let writer = format!("appsrc name=in ! jpegenc ! qtmux ! filesink location={movie}");
    let (writer, frame) = (Rig::playing(&writer), scene::frame([128; 2], &[]));
    writer.feed([scene::at(0, &scene::converted(&frame, VideoFormat::I420))]);
    writer.finish();
    drop(writer);
    // A phone writes a quarter turn into the matrix of the track's header.
    let mut bytes = std::fs::read(&path).unwrap();
    let matrix = bytes.windows(4).rposition(|name| name == b"tkhd").unwrap() + 44;
    bytes[matrix..][..20].copy_from_slice(&[0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).concat());
    std::fs::write(&path, bytes).unwrap();
    let reader = to_json(&upright_box(backend))
        .replace("appsrc name=in", &format!("filesrc location={movie} ! qtdemux ! jpegdec"));
    let expected = detect(&format!("{} video-direction=90r", upright_box(backend)), [frame]);
    assert_finds(&Rig::playing(&reader).lines()[0], &objects(&expected[0]));
}
