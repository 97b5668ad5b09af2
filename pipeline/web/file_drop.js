// Uploads a file that is chosen, pasted, or dropped anywhere on the page.
export default {
  template: `
    <div>
      <q-btn flat round dense icon="upload_file" aria-label="Search by a mesh or a picture"
             title="Search by a mesh or a picture" :loading="isUploading" @click="$refs.input.click()" />
      <input ref="input" type="file" hidden :accept="accept" @change="onChange" />
      <teleport to="body">
        <div v-if="dragDepth > 0" class="drop-overlay">Drop a mesh or a picture to find similar shapes</div>
      </teleport>
    </div>`,
  props: { accept: String, maxBytes: Number },
  data: () => ({ dragDepth: 0, isUploading: false }),
  mounted() {
    const listen = (type, handler) =>
      document.addEventListener(type, (event) => {
        const transfer = event.dataTransfer ?? event.clipboardData;
        if (!transfer?.types.includes("Files")) return;
        event.preventDefault();
        handler(transfer.files);
      });
    listen("dragenter", () => this.dragDepth++);
    listen("dragleave", () => this.dragDepth--);
    listen("dragover", () => {});
    listen("drop", this.uploadFiles);
    listen("paste", this.uploadFiles);
  },
  methods: {
    onChange({ target }) {
      this.uploadFiles([...target.files]);
      target.value = ""; // or choosing the same file again would be no change
    },
    async uploadFiles([file, ...others]) {
      this.dragDepth = 0;
      if (!file) return;
      if (others.length) return this.$emit("failed", `${others.length + 1} files were given. Give one at a time.`);
      if (file.size > this.maxBytes) return this.$emit("oversized", file.size);
      this.isUploading = true;
      try {
        const url = `/uploads?name=${encodeURIComponent(file.name)}`;
        const response = await fetch(url, { method: "POST", body: file });
        const text = await response.text();
        if (!response.ok) return this.$emit("failed", text);
        this.$emit("uploaded", text, file.type.startsWith("image/") ? URL.createObjectURL(file) : "");
      } catch (error) {
        this.$emit("failed", `${file.name} could not be uploaded: ${error.message}. Give one file, not a directory.`);
      } finally {
        this.isUploading = false;
      }
    },
  },
};
