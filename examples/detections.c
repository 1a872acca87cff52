// Reads detections and keypoints from each buffer's region-of-interest metas.
//
//   cc examples/detections.c -o detections $(pkg-config --cflags --libs gstreamer-video-1.0)
//   scripts/env ./detections yolov8n-pose.onnx file:///path/to/video.mp4

#include <gst/video/video.h>

static double number_at(const GValue *array, guint index) {
  return g_value_get_double(gst_value_array_get_value(array, index));
}

static GstPadProbeReturn print_detections(G_GNUC_UNUSED GstPad *pad, GstPadProbeInfo *info,
                                          G_GNUC_UNUSED gpointer data) {
  GstBuffer *buffer = gst_pad_probe_info_get_buffer(info);
  gpointer state = NULL;
  GstMeta *meta;
  while ((meta = gst_buffer_iterate_meta_filtered(buffer, &state, GST_VIDEO_REGION_OF_INTEREST_META_API_TYPE))) {
    GstVideoRegionOfInterestMeta *region = (GstVideoRegionOfInterestMeta *)meta;
    const GstStructure *detection = gst_video_region_of_interest_meta_get_param(region, "detection");
    double score;
    // Other elements may add regions too.
    if (!detection || !gst_structure_get_double(detection, "score", &score)) continue;
    g_print("%s %.2f box %u %u %u %u\n", g_quark_to_string(region->roi_type), score, region->x, region->y,
            region->x + region->w, region->y + region->h);

    const GValue *points = gst_structure_get_value(detection, "keypoints");
    for (guint at = 0; points && at < gst_value_array_get_size(points); at += 3)
      g_print("  keypoint %.0f %.0f %.2f\n", number_at(points, at), number_at(points, at + 1),
              number_at(points, at + 2));
  }
  return GST_PAD_PROBE_OK;
}

static int fail(GError *error) {
  g_printerr("%s\n", error->message);
  g_error_free(error);
  return 1;
}

int main(int argc, char **argv) {
  gst_init(&argc, &argv);
  if (argc != 3) {
    g_printerr("usage: detections MODEL URI\n");
    return 1;
  }
  GError *error = NULL;
  g_autoptr(GstElement) pipeline =
      gst_parse_launch("uridecodebin name=source ! yolov8trt name=detector meta=roi ! fakesink", &error);
  if (error) return fail(error);

  g_autoptr(GstElement) source = gst_bin_get_by_name(GST_BIN(pipeline), "source");
  g_autoptr(GstElement) detector = gst_bin_get_by_name(GST_BIN(pipeline), "detector");
  g_object_set(source, "uri", argv[2], NULL);
  g_object_set(detector, "model", argv[1], NULL);
  g_autoptr(GstPad) pad = gst_element_get_static_pad(detector, "src");
  gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, print_detections, NULL, NULL);

  gst_element_set_state(pipeline, GST_STATE_PLAYING);
  g_autoptr(GstBus) bus = gst_element_get_bus(pipeline);
  g_autoptr(GstMessage) end = gst_bus_timed_pop_filtered(bus, GST_CLOCK_TIME_NONE, GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
  gst_element_set_state(pipeline, GST_STATE_NULL);
  if (GST_MESSAGE_TYPE(end) == GST_MESSAGE_EOS) return 0;
  gst_message_parse_error(end, &error, NULL);
  return fail(error);
}
