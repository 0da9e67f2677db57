"""Drawn photos, and a stand-in for YuNet's one pass that finds the faces in them."""

from pathlib import Path

import cv2
import numpy as np

from lit_tasks.core.io.images import write_image
from lit_tasks.face.alignment import SIDE, TEMPLATE
from lit_tasks.face.detector import Detection

BLUE = (0, 0, 255)


def face_of(person):
    """An aligned face: a pattern in a blue frame, with a white brow that shows which way is up."""
    face = np.full((SIDE, SIDE, 3), BLUE, np.uint8)
    cells = np.random.default_rng(person).integers(256, size=(4, 4, 3), dtype=np.uint8)
    face[12:-12, 12:-12] = cells.repeat(22, 0).repeat(22, 1) * (1, 1, 0)
    face[12:28, 12:-12] = 255
    return face


def photo_of(*faces, size=(240, 320)):
    """Each face is ``(person, left, top, side)``."""
    photo = np.full((*size, 3), 90, np.uint8)
    for person, left, top, side in faces:
        photo[top : top + side, left : left + side] = cv2.resize(face_of(person), (side, side))
    return photo


def write_people(root, people=6, each=4):
    """Each photo also has a small bystander, and a large one at its edge."""
    for person in range(people):
        for number in range(each):
            own = person, 110 + 3 * number, 70 + person, 84 + 4 * number
            photo = photo_of((98, 270, 20, 40), (99, 2, 2, 100), own)
            write_image(Path(root, f"p{person}/{number}.png"), photo)


def find_drawn_faces(file, image):
    """Like YuNet, it sees only upright faces of 16 to 300 pixels."""
    frames = cv2.inRange(image, (0, 0, 170), (60, 60, 255))
    found = []
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(frames)[2][1:]:
        brow = image[top + height * 20 // SIDE, left + width // 2]
        if 16 <= width <= 300 and abs(width - height) < 4 and brow.min() > 200:
            box = np.array([left, top, width, height], float)
            found.append(Detection(box, TEMPLATE * width / SIDE + box[:2], 0.95))
    return found
