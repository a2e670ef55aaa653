import numpy as np

from ecgfed_core.testing import SegmenterSuite
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.segmenter.annotation import Annotation


class TestAnnotation(SegmenterSuite):
    plugin = Annotation()

    def test_gives_the_annotated_samples(self):
        np.testing.assert_array_equal(
            self.plugin.find(sample_recording()), sample_recording().annotations.samples
        )
