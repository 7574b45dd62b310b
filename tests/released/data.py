"""What the stored runs were trained on. They know it by its bytes, so it must not change."""

import numpy as np


def write_data(kind, folder):
    time, rows, columns, channels = np.indices((10, 16, 16, 3))
    frames = np.uint8((23 * time + 15 * rows + time * columns + 70 * channels) % 256)
    (data := folder / "data").mkdir()
    if kind == "planner":
        along, bow = np.arange(-4, 5) / 8, np.arange(-4, 4)[:, None] / 2
        heights = bow * (along**2 - 0.25)
        np.save(data / "paths.npy", np.stack([along + heights / 2, heights], axis=2))
        return data / "paths.npy"
    if kind == "elevation":
        table = ["file_name,elevation,object"]
        for n, frame in enumerate(frames):
            # Written by hand, since an encoder's bytes may change with its version.
            (data / f"{n}.ppm").write_bytes(b"P6 16 16 255\n" + frame.tobytes())
            table.append(f"{n}.ppm,{9 * n - 20},{n // 2}")
        (data / "metadata.csv").write_bytes("\n".join(table).encode())
        return data
    for n in range(2):
        (data / f"episode_{n}").mkdir()
        actions = np.float32((np.arange(20).reshape(10, 2) * (3 + n)) % 7 - 3) / 4
        np.save(data / f"episode_{n}/frames.npy", frames + np.uint8(9 * n))
        np.save(data / f"episode_{n}/actions.npy", actions)
        np.save(data / f"episode_{n}/state.npy", actions.cumsum(axis=0))
    return data
