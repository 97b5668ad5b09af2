// Shows the buffer of `encode_mesh`, with NiceGUI's copy of three.js. Unlike `ui.scene`, it draws
// only when the camera moves, and frees its WebGL context when it is removed.
import { OrbitControls, THREE } from "nicegui-scene";

const MAX_OUTLINED_FACES = 50_000;
const CREASE_DEGREES = 35;
const CAMERA_POSITION = [-2.94, -2.1, 2.1]; // the direction of the thumbnails

export default {
  template: `
    <div class="viewer" :data-state="state">
      <canvas ref="canvas" @dblclick="resetCamera"></canvas>
      <img v-if="poster && state !== 'ready'" :src="poster" alt="" />
      <span class="viewer-message">{{ message }}</span>
    </div>`,
  props: { url: String, poster: String },
  data: () => ({ state: "loading", message: "" }),
  watch: { url: "loadMesh" },
  mounted() {
    try {
      this.renderer = new THREE.WebGLRenderer({ canvas: this.$refs.canvas, antialias: true, alpha: true });
    } catch {
      return this.setState("failed", "The 3D viewer needs WebGL. Enable it in the browser's settings.");
    }
    this.renderer.setPixelRatio(devicePixelRatio);
    this.camera = new THREE.PerspectiveCamera(30, 1, 0.02, 50);
    this.camera.up.set(0, 0, 1);
    const light = new THREE.DirectionalLight(0xffffff, 2.1);
    light.position.set(-0.5, 0.8, 0);
    light.target.position.set(0, 0, -1);
    this.camera.add(light, light.target);
    this.model = new THREE.Group();
    this.scene = new THREE.Scene().add(this.camera, this.model, new THREE.AmbientLight(0xffffff, 0.9));
    this.controls = new OrbitControls(this.camera, this.$refs.canvas);
    this.controls.addEventListener("change", this.draw);
    this.observer = new ResizeObserver(this.draw);
    this.observer.observe(this.$el);
    this.loadMesh();
  },
  beforeUnmount() {
    this.request?.abort();
    this.observer?.disconnect();
    this.controls?.dispose();
    this.renderer?.dispose();
    this.renderer?.forceContextLoss();
  },
  methods: {
    setState(state, message) {
      Object.assign(this, { state, message });
    },
    async loadMesh() {
      if (!this.renderer || !this.url) return;
      this.request?.abort();
      const { signal } = (this.request = new AbortController());
      this.setState("loading", "Reading the mesh…");
      try {
        const response = await fetch(this.url, { signal });
        if (!response.ok) throw new Error(await response.text());
        this.setMesh(await response.arrayBuffer());
        this.setState("ready", "Drag to rotate · scroll to zoom · double-click to reset");
      } catch (error) {
        if (!signal.aborted) this.setState("failed", error.message);
      }
    },
    setMesh(buffer) {
      for (const { geometry, material } of this.model.children) [geometry, material].forEach((x) => x.dispose());
      const [vertexCount] = new Uint32Array(buffer, 0, 1);
      const geometry = new THREE.BufferGeometry();
      geometry.setAttribute("position", new THREE.BufferAttribute(new Float32Array(buffer, 4, 3 * vertexCount), 3));
      geometry.setIndex(new THREE.BufferAttribute(new Uint32Array(buffer, 4 + 12 * vertexCount), 1));
      const material = new THREE.MeshPhongMaterial({
        color: 0xa9bccd,
        flatShading: true,
        side: THREE.DoubleSide,
        polygonOffset: true,
        polygonOffsetFactor: 1,
      });
      this.model.clear().add(new THREE.Mesh(geometry, material));
      if (geometry.index.count <= 3 * MAX_OUTLINED_FACES) {
        const lines = new THREE.LineBasicMaterial({ color: 0x1c2a38, transparent: true, opacity: 0.45 });
        this.model.add(new THREE.LineSegments(new THREE.EdgesGeometry(geometry, CREASE_DEGREES), lines));
      }
      this.resetCamera();
    },
    resetCamera() {
      this.camera.position.set(...CAMERA_POSITION);
      this.controls.target.set(0, 0, 0);
      this.controls.update();
      this.draw();
    },
    draw() {
      const { clientWidth, clientHeight } = this.$el;
      if (this.camera.aspect !== clientWidth / clientHeight || this.height !== clientHeight) {
        [this.camera.aspect, this.height] = [clientWidth / clientHeight, clientHeight];
        this.camera.updateProjectionMatrix();
        this.renderer.setSize(clientWidth, clientHeight, false);
      }
      this.renderer.render(this.scene, this.camera);
    },
  },
};
