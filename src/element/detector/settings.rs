//! The element's properties.

use glib::{
    ParamSpecBoolean, ParamSpecDouble, ParamSpecEnum, ParamSpecFlags, ParamSpecInt, ParamSpecString, ParamSpecUInt,
    ParamSpecUInt64,
};
use gst::prelude::*;
use gst_video::VideoOrientationMethod;

use crate::backend::Filter;
use crate::element::properties::{Draw, draw_spec, line_width_spec, settings};
use crate::model::limits;
use crate::publish::analytics;

/// An enum property whose first value is its default.
macro_rules! choices {
    ($name:ident, $type_name:literal: $($value:ident $nick:literal $blurb:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, glib::Enum)]
        #[enum_type(name = $type_name)]
        pub enum $name {
            $(#[enum_value(name = $blurb, nick = $nick)] $value,)*
        }
    };
}

choices! { Letterbox, "GstYolov8TrtLetterbox":
    Auto "auto" "Rect for a stream's first aspect ratio where the model allows, otherwise square",
    Rect "rect" "Pad only to the stride",
    Square "square" "Pad to the model's whole input",
}

choices! { ChannelOrder, "GstYolov8TrtChannelOrder":
    Rgb "rgb" "Red, green, blue",
    Bgr "bgr" "Blue, green, red",
}

choices! { Layout, "GstYolov8TrtLayout":
    Auto "auto" "From the file",
    ChannelsFirst "channels-first" "[N,4+C+extras,A]",
    AnchorsFirst "anchors-first" "[N,A,4+C+extras]",
    Objectness "objectness" "[N,A,5+C]",
    EndToEnd "end-to-end" "[N,K,6+extras]",
}

choices! { Backend, "GstYolov8TrtBackend":
    Auto "auto" "TensorRT, or the CPU where there is no NVIDIA GPU",
    TensorRt "tensorrt" "TensorRT",
    Cpu "cpu" "The CPU",
}

choices! { Precision, "GstYolov8TrtPrecision":
    Fp16 "fp16" "Half precision",
    Fp32 "fp32" "Single precision",
}

choices! { Overload, "GstYolov8TrtOverload":
    Auto "auto" "Skip for live sources only",
    Block "block" "Infer on every frame",
    Skip "skip" "Pass frames on uninferred rather than fall behind",
}

choices! { Tracker, "GstYolov8TrtTracker":
    None "none" "No tracking",
    ByteTrack "bytetrack" "ByteTrack",
}

#[glib::flags(name = "GstYolov8TrtMetas")]
pub enum Metas {
    #[flags_value(name = "GstAnalyticsRelationMeta", nick = "analytics")]
    ANALYTICS = 1,
    #[flags_value(name = "GstVideoRegionOfInterestMeta", nick = "roi")]
    ROI = 2,
}

fn threshold(name: &'static str, default: f64) -> glib::ParamSpecDoubleBuilder<'static> {
    ParamSpecDouble::builder(name).minimum(0.0).maximum(1.0).default_value(default).mutable_playing()
}

settings! {
    struct Settings {
        model: Option<String> = ParamSpecString::builder("model")
            .blurb("An .onnx file or a TensorRT engine").mutable_ready(),
        label_file: Option<String> = ParamSpecString::builder("label-file")
            .blurb("Class names, one a line, in place of the model's").mutable_ready(),
        conf_threshold: f64 = threshold("conf-threshold", Filter::CONF_THRESHOLD)
            .blurb("A detection's score must be above this"),
        iou_threshold: f64 = threshold("iou-threshold", Filter::IOU_THRESHOLD)
            .blurb("NMS drops a box that overlaps a better one by more than this"),
        max_detections: u32 = ParamSpecUInt::builder("max-detections")
            .minimum(1).maximum(limits::CANDIDATES as u32).default_value(Filter::MAX_DETECTIONS)
            .blurb("The most detections in a frame").mutable_playing(),
        classes: Option<String> = ParamSpecString::builder("classes")
            .blurb("The classes to keep, as names or numbers between commas; all if empty").mutable_playing(),
        agnostic_nms: bool = ParamSpecBoolean::builder("agnostic-nms")
            .blurb("Let boxes of different classes suppress each other").mutable_playing(),
        letterbox: Letterbox = ParamSpecEnum::builder_with_default("letterbox", Letterbox::Auto)
            .blurb("How far a frame is padded").mutable_ready(),
        input_size: u32 = ParamSpecUInt::builder("input-size").maximum(limits::INPUT_SIDE)
            .blurb("Longer side of the network's input; 0 is the model's").mutable_ready(),
        video_direction: VideoOrientationMethod =
            ParamSpecEnum::builder_with_default("video-direction", VideoOrientationMethod::Auto)
            .blurb("The turn that makes a frame upright for the network; auto follows the image-orientation tag")
            .mutable_playing(),
        mean: Option<String> = ParamSpecString::builder("mean").default_value(Some("0,0,0"))
            .blurb("Subtracted from each input channel after dividing by 255").mutable_ready(),
        std: Option<String> = ParamSpecString::builder("std").default_value(Some("1,1,1"))
            .blurb("Divides each input channel after the mean is subtracted").mutable_ready(),
        channel_order: ChannelOrder = ParamSpecEnum::builder_with_default("channel-order", ChannelOrder::Rgb)
            .blurb("The order of the network's input channels").mutable_ready(),
        layout: Layout = ParamSpecEnum::builder_with_default("layout", Layout::Auto)
            .blurb("How the output is arranged, for a file that does not tell").mutable_ready(),
        anchors: Option<String> = ParamSpecString::builder("anchors")
            .blurb("For raw anchor-based heads: w,h pairs in input pixels, one ; group for each output, finest grid first")
            .mutable_ready(),
        backend: Backend = ParamSpecEnum::builder_with_default("backend", Backend::Auto)
            .blurb("What runs the network").mutable_ready(),
        precision: Precision = ParamSpecEnum::builder_with_default("precision", Precision::Fp16)
            .blurb("TensorRT's precision; a quantised graph keeps its own").mutable_ready(),
        cuda_device_id: i32 = ParamSpecInt::builder("cuda-device-id").minimum(-1).default_value(-1)
            .blurb("The GPU to run on; -1 follows the frames").mutable_ready(),
        max_batch_size: u32 = ParamSpecUInt::builder("max-batch-size").maximum(limits::BATCH as u32)
            .blurb("The most frames that run together; 0 chooses").mutable_ready(),
        inference_interval: u32 = ParamSpecUInt::builder("inference-interval").minimum(1).default_value(1)
            .blurb("Infer on every Nth frame").mutable_playing(),
        overload: Overload = ParamSpecEnum::builder_with_default("overload", Overload::Auto)
            .blurb("What happens when frames come faster than they are inferred").mutable_playing(),
        latency: u64 = ParamSpecUInt64::builder("latency").maximum(3600 * gst::ClockTime::SECOND.nseconds())
            .blurb("Nanoseconds added to the latency query; 0 chooses").mutable_ready(),
        tracker: Tracker = ParamSpecEnum::builder_with_default("tracker", Tracker::None)
            .blurb("Gives each object an id that lasts from frame to frame").mutable_ready(),
        meta: Metas = ParamSpecFlags::builder::<Metas>("meta")
            .default_value(if analytics::is_available() { Metas::ANALYTICS } else { Metas::ROI })
            .blurb("The standard metas to attach").mutable_ready(),
        cache_dir: Option<String> = ParamSpecString::builder("cache-dir")
            .blurb("Where built engines are kept; the XDG cache if empty").mutable_ready(),
        post_messages: bool = ParamSpecBoolean::builder("post-messages")
            .blurb("Post each frame's line of JSON in an element message").mutable_playing(),
        draw: Draw = draw_spec(),
        line_width: u32 = line_width_spec(),
    }
}
