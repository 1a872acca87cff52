//! Agrees on one CUDA context with the rest of the pipeline.

use anyhow::Result;
use gst::prelude::*;

use super::settings::Settings;
use crate::element::cuda::{self, CONTEXT_TYPE, Context};

/// The context that the element has been given, if it is on the device that the settings name.
fn given(element: &gst::Element, settings: &Settings) -> Result<Option<Context>> {
    let context = element.context(CONTEXT_TYPE).map_or(Ok(None), |shared| Context::from_shared(&shared))?;
    Ok(context.filter(|context| settings.device().is_none_or(|device| device == context.gpu.ordinal)))
}

/// The GPU that the settings name, or else the pipeline's, or else the first.
pub fn device(element: &gst::Element, settings: &Settings) -> Result<u32> {
    Ok(given(element, settings)?.map(|context| context.gpu.ordinal).or(settings.device()).unwrap_or(0))
}

/// Adopts the application's context, or else offers the primary one.
///
/// A decoder inside `decodebin` chooses its context before it is linked, so answering its query would be too late.
pub fn share(element: &gst::Element, settings: &Settings) -> Result<()> {
    if !settings.wants_gpu()? || !cuda::is_available() || given(element, settings)?.is_some() {
        return Ok(());
    }
    // An element with no bus has nobody to ask or to tell, here and below.
    let _ = element.post_message(gst::message::NeedContext::builder(CONTEXT_TYPE).src(element).build());
    if given(element, settings)?.is_none()
        && let Some(primary) = Context::primary(device(element, settings)?)?
    {
        element.set_context(&primary.to_shared());
        let _ = element.post_message(gst::message::HaveContext::builder(primary.to_shared()).src(element).build());
    }
    Ok(())
}

pub fn answer(element: &gst::Element, query: &mut gst::QueryRef) -> bool {
    let gst::QueryViewMut::Context(query) = query.view_mut() else { return false };
    let context = element.context(CONTEXT_TYPE).filter(|_| query.context_type() == CONTEXT_TYPE);
    context.inspect(|context| query.set_context(context)).is_some()
}
