//! Every way in which a picture can lie in a buffer.

use gst_video::{VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta};
use gstyolov8trt::element::picture::FORMATS;

use crate::support::models::{self, colours, using};
use crate::support::rig::{Rig, detect, refusal, to_json};
use crate::support::scene::{self, THREE, assert_within, objects};
use crate::support::{Backend, Suite, assert_mentions, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite.both():
        every_format_finds_the_same, flat_colours_are_right_in_every_colorimetry, padding_never_reaches_the_input,
        planes_may_lie_in_separate_memories, tiny_and_huge_frames_share_an_element, a_short_buffer_is_an_error,
        an_interlaced_frame_is_analysed_whole, single_fields_are_refused,
    );
}

fn meter(side: usize, backend: Backend) -> Rig {
    Rig::playing(&to_json(&format!("{} conf-threshold=0", using(&models::meter(side), backend))))
}

fn every_format_finds_the_same(backend: Backend) {
    let rig = Rig::playing(&to_json(&colours(backend)));
    for format in FORMATS.into_iter().filter(|&format| format != VideoFormat::Gray8) {
        let found = objects(&rig.ask(&scene::converted(&scene::three(), format)));
        assert!(scene::are_same(&found, &THREE, 1.5), "{format}: {found:?}");
    }
    let grey = scene::info(VideoFormat::Gray8, [32; 2]).to_caps().unwrap();
    let line = meter(32, backend).ask(&scene::sample(gst::Buffer::from_slice([77; 32 * 32]), &grey));
    assert!(scene::is_near(&models::reading(&line), &[77.0; 3], 0.5), "{line}");
}

/// A square frame of one colour, from the standards' own formula.
fn flat(format: VideoFormat, side: u32, rgb: [f32; 3], [kr, kb]: [f32; 2], full_range: bool) -> gst::Buffer {
    let ([red, green, blue], info) = (rgb.map(|level| level / 255.0), scene::info(format, [side; 2]));
    let (luma, details) = (kr * red + (1.0 - kr - kb) * green + kb * blue, info.format_info());
    let depth = details.depth()[0];
    let (unit, whole) = ((1 << (depth - 8)) as f32, ((1 << depth) - 1) as f32);
    let [black, luma_span, chroma_span] =
        if full_range { [0.0, whole, whole] } else { [16.0, 219.0, 224.0].map(|level| level * unit) };
    let chroma = |level: f32, k: f32| 128.0 * unit + chroma_span * (level - luma) / (2.0 - 2.0 * k);
    let mut bytes = vec![0; info.size()];
    for (component, value) in (0..).zip([black + luma_span * luma, chroma(blue, kb), chroma(red, kr)]) {
        let stored = ((value.round() as u16) << details.shift()[0]).to_le_bytes();
        let stored = &stored[..depth.div_ceil(8) as usize];
        for y in 0..info.comp_height(component) as usize {
            for x in 0..info.comp_width(component) as usize {
                let row = info.comp_offset(component).next_multiple_of(stored.len())
                    + y * info.comp_stride(component) as usize;
                bytes[row + x * info.comp_pstride(component) as usize..][..stored.len()].copy_from_slice(stored);
            }
        }
    }
    gst::Buffer::from_mut_slice(bytes)
}

fn flat_colours_are_right_in_every_colorimetry(backend: Backend) {
    let (rig, bt601, bt709, bt2020) = (meter(32, backend), [0.299, 0.114], [0.2126, 0.0722], [0.2627, 0.0593]);
    for format in FORMATS.into_iter().filter(|&format| gst_video::VideoFormatInfo::from_format(format).is_yuv()) {
        for (colorimetry, side, matrix, full_range) in [
            (Some("bt601"), 32, bt601, false),
            (Some("bt709"), 32, bt709, false),
            (Some("bt2020"), 32, bt2020, false),
            (Some("1:4:0:0"), 32, bt601, true),
            (Some("1:3:5:1"), 32, bt709, true),
            (Some("1:6:11:7"), 32, bt2020, true),
            (None, 32, bt601, false),
            (None, 580, bt709, false),
        ] {
            let caps =
                gst_video::VideoCapsBuilder::new().format(format).width(side).height(side).framerate((25, 1).into());
            let caps = caps.field_if_some("colorimetry", colorimetry).build();
            for rgb in [[220., 40., 30.], [20., 200., 240.]] {
                let frame = scene::sample(flat(format, side as u32, rgb, matrix, full_range), &caps);
                let read = models::reading(&rig.ask(&frame));
                assert!(scene::is_near(&read, &rgb, 2.0), "{caps}: {read:?}, not {rgb:?}");
            }
        }
    }
}

/// The same picture in planes of `rows` rows of `pitch` bytes, with noise around it.
fn padded(tight: &gst::Sample, pitch: usize, rows: usize, random: &mut fastrand::Rng) -> gst::Sample {
    let (info, source) = (VideoInfo::from_caps(tight.caps().unwrap()).unwrap(), scene::pixels(tight));
    let planes = info.n_planes() as usize;
    let mut bytes = vec![0; pitch * rows * planes];
    random.fill(&mut bytes);
    for (plane, target) in bytes.chunks_mut(pitch * rows).enumerate() {
        let row_size = info.comp_width(plane as u8) as usize * info.comp_pstride(plane as u8) as usize;
        let from = source[info.offset()[plane]..].chunks(info.stride()[plane] as usize);
        for (from, to) in from.zip(target.chunks_mut(pitch)).take(info.comp_height(plane as u8) as usize) {
            to[..row_size].copy_from_slice(&from[..row_size]);
        }
    }
    let (mut buffer, offsets) = (gst::Buffer::from_mut_slice(bytes), [0, 1, 2].map(|plane| plane * pitch * rows));
    let (flags, strides) = (VideoFrameFlags::empty(), vec![pitch as i32; planes]);
    VideoMeta::add_full(
        buffer.make_mut(),
        flags,
        info.format(),
        info.width(),
        info.height(),
        &offsets[..planes],
        &strides,
    )
    .unwrap();
    scene::sample(buffer, &tight.caps_owned().unwrap())
}

fn padding_never_reaches_the_input(backend: Backend) {
    let (rig, mut random) = (meter(640, backend), fastrand::Rng::with_seed(1));
    for (format, size, pitch, rows) in [
        (VideoFormat::Rgb, [641, 481], 2001, 490),
        (VideoFormat::Nv12, [1279, 719], 1344, 736),
        (VideoFormat::Nv12, [1920, 1080], 2048, 1088),
        (VideoFormat::I420, [33, 17], 64, 32),
        (VideoFormat::P01010le, [35, 19], 128, 32),
    ] {
        let info = scene::info(format, size);
        let mut bytes = vec![0; info.size()];
        // On a dark picture, a single column of the padding's noise would show.
        bytes.fill_with(|| random.u8(..4));
        let tight = scene::sample(gst::Buffer::from_mut_slice(bytes), &info.to_caps().unwrap());
        let [read, expected] =
            [&padded(&tight, pitch, rows, &mut random), &tight].map(|frame| models::reading(&rig.ask(frame)));
        assert!(expected[0] > 0.0 && read == expected, "{format} {size:?}: {read:?}, not {expected:?}");
    }
}

fn planes_may_lie_in_separate_memories(backend: Backend) {
    let whole = scene::converted(&scene::three(), VideoFormat::Nv12);
    for cut in [128 * 96, 1000] {
        let bytes = scene::pixels(&whole);
        let mut buffer = gst::Buffer::from_slice(bytes[..cut].to_vec());
        buffer.make_mut().append_memory(gst::Memory::from_slice(bytes[cut..].to_vec()));
        let lines = detect(&colours(backend), [scene::sample(buffer, &whole.caps_owned().unwrap())]);
        assert_within(&objects(&lines[0]), &THREE, 1.5);
    }
}

fn tiny_and_huge_frames_share_an_element(backend: Backend) {
    let rig = Rig::playing(&to_json(&colours(backend)));
    for (size, edges) in [
        ([320, 240], [80., 40., 240., 160.]),
        ([7680, 4320], [1920., 1080., 3840., 3240.]),
        ([16, 16], [4., 4., 12., 12.]),
    ] {
        let line = rig.ask(&scene::frame(size, &[(1, edges)]));
        assert_eq!([&line["width"], &line["height"]], [size[0], size[1]].each_ref());
        assert_within(&objects(&line), &[(1, edges)], size[0] as f32 / 128.0);
    }
}

fn a_short_buffer_is_an_error(backend: Backend) {
    for (format, size) in [(VideoFormat::Rgb, 128 * 96 * 3 - 1), (VideoFormat::Nv12, 128 * 96), (VideoFormat::I420, 0)]
    {
        let short =
            scene::sample(gst::Buffer::from_slice(vec![0; size]), &scene::info(format, scene::SIZE).to_caps().unwrap());
        assert_mentions(&refusal(&colours(backend), short), &[&format!("{size} bytes"), "caps need"]);
    }
}

fn interlaced(mode: &str) -> gst::Sample {
    let frame = scene::converted(&scene::three(), VideoFormat::I420);
    let mut caps = frame.caps_owned().unwrap();
    caps.make_mut().set("interlace-mode", mode);
    scene::sample(frame.buffer_owned().unwrap(), &caps)
}

fn an_interlaced_frame_is_analysed_whole(backend: Backend) {
    let rig = Rig::playing(&format!("{} y.overlay ! appsink name=out", to_json(&colours(backend))));
    for frame in ["interleaved", "mixed"].map(interlaced) {
        assert_within(&objects(&rig.ask(&frame)), &THREE, 1.5);
        assert_eq!(rig.pull("out").unwrap().caps(), frame.caps());
    }
}

fn single_fields_are_refused(backend: Backend) {
    assert_mentions(&refusal(&colours(backend), interlaced("fields")), &["fields", "deinterlace"]);
    assert_mentions(&refusal(&colours(backend), interlaced("alternate")), &["not-negotiated"]);
}
