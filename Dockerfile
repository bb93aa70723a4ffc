FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/kinfold
COPY . .
RUN /opt/kinfold/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home kinfold && install -d -o kinfold -m 700 /data
COPY --from=build /opt/kinfold /opt/kinfold
ENV PATH=/opt/kinfold/bin:$PATH KINFOLD_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["kinfold"]
CMD ["serve", "--host", "0.0.0.0"]
