//! Declares a struct of settings and its GObject properties in one place, and the properties that both elements have.

use gst::prelude::*;

use crate::draw::{MAX_LINE_WIDTH, Style};

/// Each field is `name: Type = builder of its ParamSpec`, and starts at that property's default.
macro_rules! settings {
    (struct $name:ident { $($field:ident: $type:ty = $spec:expr,)* }) => {
        #[derive(Clone)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub fn specs() -> Vec<glib::ParamSpec> {
                vec![$($spec.build()),*]
            }

            pub fn set(&mut self, spec: &glib::ParamSpec, value: &glib::Value) {
                match spec.name().replace('-', "_").as_str() {
                    $(stringify!($field) => self.$field = value.get().expect("GObject checks the type"),)*
                    other => unreachable!("GObject checks the name {other}"),
                }
            }

            pub fn get(&self, spec: &glib::ParamSpec) -> glib::Value {
                match spec.name().replace('-', "_").as_str() {
                    $(stringify!($field) => self.$field.to_value(),)*
                    other => unreachable!("GObject checks the name {other}"),
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $spec.build().default_value().get().expect("a default has its property's type"),)* }
            }
        }
    };
}
pub(super) use settings;

#[glib::flags(name = "GstYolov8TrtDraw")]
pub enum Draw {
    #[flags_value(name = "Boxes", nick = "boxes")]
    BOXES = 1,
    #[flags_value(name = "Names, ids and scores", nick = "labels")]
    LABELS = 2,
    #[flags_value(name = "Masks", nick = "masks")]
    MASKS = 4,
    #[flags_value(name = "Keypoints and skeletons", nick = "keypoints")]
    KEYPOINTS = 8,
}

pub fn draw_spec() -> glib::ParamSpecFlagsBuilder<'static, Draw> {
    glib::ParamSpecFlags::builder::<Draw>("draw")
        .blurb("What the overlay shows")
        .default_value(Draw::all())
        .mutable_playing()
}

pub fn line_width_spec() -> glib::ParamSpecUIntBuilder<'static> {
    let spec = glib::ParamSpecUInt::builder("line-width").maximum(MAX_LINE_WIDTH);
    spec.blurb("Width of the overlay's lines in pixels; 0 scales with the frame").mutable_playing()
}

pub fn style(draw: Draw, line_width: u32) -> Style {
    let [boxes, labels, masks, keypoints] =
        [Draw::BOXES, Draw::LABELS, Draw::MASKS, Draw::KEYPOINTS].map(|flag| draw.contains(flag));
    Style { boxes, labels, masks, keypoints, line_width }
}
