channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.18.2
  - torch==2.13.0
  - numpy==2.4.6
  - scipy==1.17.1
  - pandas==3.1.2
  - pillow==13.0.0
  - pydantic==2.14.4
  - safetensors==0.8.0
  - zuko==1.6.0
  - lightgbm==4.7.0
name: mlflow-env
