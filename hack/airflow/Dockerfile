# Stands in for a team's Airflow image. The context is the site-packages of an Airflow on the same Python.
ARG BASE
FROM ${BASE}
COPY . /opt/packages
ENV PYTHONPATH=/opt/packages
