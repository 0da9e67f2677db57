"""Synthetic files of the sizes that real data sets have, which both sides read."""

import json
import pickle
import struct

import numpy as np

FACE_CLASSES, FACES, FACE_PAIRS = 93_431, 2048, 96
PHOTOS, PER_PHOTO, SCORED_PEOPLE = 200, 3, 48
SUBJECTS, SCORED_SUBJECTS, FRAMES = 74, 2, 80


def jpeg(rng, height, width, quality=95):
    """With about as many bytes as a photo of that size."""
    import cv2

    sides = [side for side in (4, 16, 64, 256) if side < width]
    octaves = (rng.normal(0, 90 / side**0.35, (side, side, 3)) for side in sides)
    photo = 128 + sum(cv2.resize(octave, (width, height)) for octave in octaves)
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
    return cv2.imencode(".jpg", photo.clip(0, 255).astype(np.uint8), settings)[1].tobytes()


def silhouettes(rng):
    """A sequence as OpenGait pickles it."""
    frames = (rng.random((FRAMES, 16, 16)) < 0.3).repeat(4, 1).repeat(4, 2)
    return pickle.dumps(frames * np.uint8(255))


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _faces(count):
    rng = np.random.default_rng(0)
    return [jpeg(rng, 112, 112) for _ in range(count)]


def _pair_bin(faces):
    same = [number % 2 == 0 for number in range(FACE_PAIRS)]
    return pickle.dumps((faces[: 2 * FACE_PAIRS], same))


def write_identities(scratch, count=FACE_CLASSES):
    """MS1MV3's number of identities, with one face each, and a pair set of other faces."""
    faces = _faces(256 + 2 * FACE_PAIRS)
    write(scratch / "identities/lfw.bin", _pair_bin(faces[256:]))
    for number in range(count):
        write(scratch / f"identities/{number}/0.jpg", faces[number % 256])


def write_faces(scratch):
    """The same faces as folders and in each kind of pack, and a pair set of distinct ones."""
    import google_crc32c

    from lit_tasks.core.io.decoding import decode_image
    from lit_tasks.face import pack_faces
    from lit_tasks.face.formats import features, ofrecord, tfrecord

    def record(kinds, wrapped, **values):
        message = features.message_classes(kinds)["Example" if wrapped else "Features"]()
        for name, (kind, items) in values.items():
            entry = (message.features if wrapped else message).entries.add(name=name)
            getattr(entry.feature, f"of_{kind}").values.extend(items)
        return message.SerializeToString()

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    faces, tf, of = _faces(FACES), [], []
    for number, face in enumerate(faces):
        write(scratch / f"faces/folders/{number // 32}/{number}.jpg", face)
        label, raw = ("int64", [number // 32]), decode_image(face, "").tobytes()
        data = record(
            tfrecord.KINDS, True, img=("bytes", [raw]), shape=("int64", [112, 112, 3]), label=label
        )
        tf += checked(struct.pack("<Q", len(data))), checked(data)
        data = record(ofrecord.KINDS, False, encoded=("bytes", [face]), label=label)
        of += struct.pack("<q", len(data)), data
    write(scratch / "faces/tfrecord/train.tfrecord", b"".join(tf))
    write(scratch / "faces/ofrecord/part-0", b"".join(of))
    pack_faces(scratch / "faces/folders", scratch / "faces/recordio")
    write(scratch / "faces/pairs/lfw.bin", _pair_bin(faces))


def write_coco(scratch, per_photo=PER_PHOTO):
    """640 x 480 JPEGs of about COCO's 160 kB, with people from 60 to 450 pixels tall."""
    from lit_tasks.pose.skeleton import COCO_SIGMAS

    if (scratch / "coco").exists():
        return
    rng, images, people = np.random.default_rng(0), [], []
    for number in range(1, PHOTOS + 1):
        name = f"{number:012d}.jpg"
        write(scratch / "coco/images/train2017" / name, jpeg(rng, 480, 640, 96))
        images.append({"id": number, "file_name": name, "width": 640, "height": 480})
        for height in np.exp(rng.uniform(np.log(60), np.log(450), per_photo)):
            sides = np.array([height * rng.uniform(0.3, 0.9), height])
            corner = rng.uniform(0, (640, 480) - sides)
            points = np.column_stack([corner + sides * rng.random((17, 2)), np.full(17, 2)])
            labels = {"keypoints": points.ravel().tolist(), "bbox": [*corner, *sides], "iscrowd": 0}
            ids = {"id": len(people) + 1, "image_id": number, "category_id": 1}
            people.append(ids | labels | {"area": sides.prod() / 2, "num_keypoints": 17})
    (scratch / "coco/images/val2017").symlink_to("train2017")
    categories = [{"id": 1, "name": "person", "keypoints": list(COCO_SIGMAS)}]
    for split, count in (("train", len(people)), ("val", SCORED_PEOPLE)):
        document = {"images": images[: -(-count // per_photo)], "annotations": people[:count]}
        text = json.dumps(document | {"info": {}, "categories": categories})
        write(scratch / f"coco/annotations/person_keypoints_{split}2017.json", text.encode())


def write_silhouettes(scratch):
    """CASIA-B's layout as pickles and as a store, with its 74 training subjects."""
    from lit_tasks.gait import pack_silhouettes

    rng = np.random.default_rng(0)
    names = [f"{number:03d}" for number in range(1, SUBJECTS + SCORED_SUBJECTS + 1)]
    for name in names:
        for kind in ("nm-01", "nm-05", "bg-01", "cl-01"):
            for view in ("000", "090"):
                write(scratch / f"gait/pickles/{name}/{kind}/{view}/{view}.pkl", silhouettes(rng))
    partition = {"TRAIN_SET": names[:SUBJECTS], "TEST_SET": names[SUBJECTS:]}
    (scratch / "gait/partition.json").write_text(json.dumps(partition))
    pack_silhouettes(scratch / "gait/pickles", scratch / "gait/store", align=False)


def write_imagenet(scratch):
    """A thousand classes of 500 x 375 JPEGs, of about ImageNet's 110 kB."""
    rng = np.random.default_rng(0)
    photos = [jpeg(rng, 375, 500) for _ in range(100)]
    for number in range(1000):
        write(scratch / f"imagenet/train/{number}/0.jpg", photos[number % len(photos)])
    write(scratch / "imagenet/val/0/0.jpg", photos[0])
    rows = (f"train/{number}/0.jpg,{number}\n" for number in range(1000))
    (scratch / "imagenet/list.csv").write_text("".join(rows))


def write_idx(scratch):
    """Noise of Fashion-MNIST's size, where torchvision looks for it."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 60_000), ("t10k", 128)):
        images = struct.pack(">4I", 0x803, count, 28, 28) + rng.bytes(count * 28 * 28)
        labels = (
            struct.pack(">2I", 0x801, count)
            + rng.integers(10, size=count, dtype=np.uint8).tobytes()
        )
        write(scratch / f"MNIST/raw/{split}-images-idx3-ubyte", images)
        write(scratch / f"MNIST/raw/{split}-labels-idx1-ubyte", labels)
