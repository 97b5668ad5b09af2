// A grid that the window scrolls. It renders the rows near the viewport, and emits `range` for
// the tiles that it lacks.
const MIN_TILE_WIDTH = 156;
const MIN_COMPACT_TILE_WIDTH = 136;
const GAP = 12;
const LINE_HEIGHT = 18;
const CAPTION_LINES = 3;
const CAPTION_PADDING = 24;
const OVERSCAN_ROWS = 2;

export default {
  template: `
    <div class="shape-grid" :style="{ height: Math.ceil(count / columns) * rowHeight + 'px' }">
      <a v-for="{ index, tile } in visibleTiles" :key="index" class="tile" :class="{ pending: !tile }"
         :style="getStyle(index)" :href="tile?.href" :title="tile?.id" @click="saveScroll">
        <template v-if="tile">
          <img :src="tile.image" alt="" draggable="false" />
          <span class="format">{{ tile.format }}</span>
          <span v-if="tile.split && tile.split !== 'train'" class="split">{{ tile.split }}</span>
          <span class="name"><span>{{ tile.name }}</span></span>
          <span class="label" :class="{ edited: tile.label !== tile.original_label, none: !tile.label }"
            >{{ tile.label || "unlabelled" }}</span>
          <span class="muted">{{ tile.dimensions }}</span>
          <span class="note" :title="tile.note" :style="{ height: noteLines * lineHeight + 'px' }">{{ tile.note }}</span>
        </template>
      </a>
    </div>`,
  props: { count: Number, start: Number, tiles: Array, noteLines: Number, compact: Boolean, restoresScroll: Boolean },
  data: () => ({ width: 0, firstRow: 0, lastRow: 0, lineHeight: LINE_HEIGHT }),
  computed: {
    columns() {
      const minWidth = this.compact ? MIN_COMPACT_TILE_WIDTH : MIN_TILE_WIDTH;
      return Math.max(1, Math.floor((this.width + GAP) / (minWidth + GAP)));
    },
    columnWidth() {
      return (this.width + GAP) / this.columns;
    },
    rowHeight() {
      return Math.round(this.columnWidth + (CAPTION_LINES + this.noteLines) * LINE_HEIGHT + CAPTION_PADDING);
    },
    range() {
      return [this.firstRow, this.lastRow].map((row) => Math.min(this.count, row * this.columns));
    },
    visibleTiles() {
      const [first, last] = this.range;
      const indices = Array.from({ length: last - first }, (_, offset) => first + offset);
      return indices.map((index) => ({ index, tile: this.tiles[index - this.start] }));
    },
  },
  watch: {
    visibleTiles(items) {
      if (items.some(({ tile }) => !tile)) this.$emit("range", ...this.range);
    },
  },
  mounted() {
    this.observer = new ResizeObserver(this.measure);
    this.observer.observe(document.body);
    this.observer.observe(this.$el);
    window.addEventListener("scroll", this.measure, { passive: true });
    this.measure();
    const { scrollY, href } = history.state ?? {};
    if (this.restoresScroll && href === location.href) {
      // The router scrolls to the top in the next frame.
      requestAnimationFrame(() => requestAnimationFrame(() => window.scrollTo(0, scrollY)));
    }
  },
  beforeUnmount() {
    this.observer.disconnect();
    window.removeEventListener("scroll", this.measure);
  },
  methods: {
    measure() {
      const { top, width } = this.$el.getBoundingClientRect();
      this.width = width;
      this.firstRow = Math.max(0, Math.floor(-top / this.rowHeight) - OVERSCAN_ROWS);
      this.lastRow = Math.max(0, Math.ceil((innerHeight - top) / this.rowHeight) + OVERSCAN_ROWS);
    },
    getStyle(index) {
      return {
        left: `${(index % this.columns) * this.columnWidth}px`,
        top: `${Math.floor(index / this.columns) * this.rowHeight}px`,
        width: `${this.columnWidth - GAP}px`,
        height: `${this.rowHeight - GAP}px`,
      };
    },
    saveScroll() {
      history.replaceState({ ...history.state, scrollY, href: location.href }, "");
    },
  },
};
