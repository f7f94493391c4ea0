"""What the XSDs take as a name, for text that they do not see."""

import re

NAME = re.compile("[A-Za-z0-9_.\\-\xaa-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]{1,128}")
SERVICE = re.compile(r"[\w-]{1,64}\.[\w-]{1,64}", re.ASCII)
