"""Hash a probe, so that a resumed run can check that it has the same one."""

from dataclasses import asdict

from groundling.files.runs import digest
from groundling.probes.table import Probe


def probe_digest(probe: Probe) -> str:
    """Hash the calibration, features and training record of a probe's risk head."""
    features = {"pooling": probe.features.pooling, "layer": probe.features.layer}
    return digest([asdict(probe.calibration), features, probe.training])


def heads_digest(probe: Probe) -> str:
    """Hash the weights and calibrations of all of a probe's heads."""
    return digest(
        [
            name,
            head.calibration and asdict(head.calibration),
            [tensor.tolist() for layer in head.network.layers for tensor in layer],
        ]
        for name, head in sorted(probe.heads.items())
    )[:16]
