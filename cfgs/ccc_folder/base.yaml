# CCC's drift on your own clean images, laid out as DATA_DIR/<class>/<image>.
# Set DATA_DIR, and replace the member with a network that was trained on your classes.
SETTING: continual
MODEL:
  MEMBERS: [timm:resnet18.a1_in1k]
CORRUPTION:
  DATASET: ccc_folder
  NUM_EX: 12800
CCC:
  SPEED: 1000
  PARTS: 10
TEST:
  BATCH_SIZE: 64
